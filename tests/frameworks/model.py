"""A mock model with the Chat Completions API.

Told to "book", it calls the tool `ask_caller`. Told to "recall", it lists what users and tools have said. To
all else it gives `ANSWER`.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.frameworks.agents import ANSWER

QUESTION = "Which city?"

_ASK = {"name": "ask_caller", "arguments": json.dumps({"question": QUESTION})}
_ABOUT = {"id": "mock", "created": 1, "model": "gpt-4o-mini"}
_USAGE = {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}


class MockModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _answer(messages):
    """The message, and why it ends."""
    match _text(messages[-1]):
        case "book":
            call = {"index": 0, "id": f"call{len(messages)}", "type": "function", "function": _ASK}
            return {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        case "recall":
            heard = [_text(one) for one in messages if one["role"] in ("user", "tool")]
            return {"role": "assistant", "content": json.dumps(heard)}, "stop"
    return {"role": "assistant", "content": ANSWER}, "stop"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message, finish = _answer(request["messages"])
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        if not request.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            whole = _ABOUT | _USAGE | {"object": "chat.completion", "choices": [choice]}
            self.wfile.write(json.dumps(whole).encode())
            return
        text = message["content"] or ""
        pieces = [{"content": text[start : start + 5]} for start in range(0, len(text), 5)]
        choices = [{"index": 0, "delta": delta} for delta in (message | {"content": ""}, *pieces)]
        choices.append({"index": 0, "delta": {}, "finish_reason": finish})
        for fields in [*({"choices": [choice]} for choice in choices), {"choices": []} | _USAGE]:
            chunk = _ABOUT | {"object": "chat.completion.chunk"} | fields
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass
