"""A small server for the Chat Completions API, which answers as a test tells it to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from meshgate import chat_agent


def says(text):
    return [{"role": "assistant"}, *({"content": piece} for piece in (text[:1], text[1:]))]


def calls(*wanted):
    """Each is a name and its arguments, which arrive in two pieces, as a real server sends them."""
    deltas = []
    for index, (name, arguments) in enumerate(wanted):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        head = {"index": index, "id": f"call{index}", "function": {"name": name, "arguments": text[:3]}}
        deltas += [
            {"tool_calls": [head]},
            {"tool_calls": [{"index": index, "function": {"arguments": text[3:]}}]},
        ]
    return deltas


def chat(model, *answers, **options):
    model.answers += answers
    return chat_agent(model="org/tiny:1b", base_url=model.url, **options)


def said(request):
    return [(message["role"], message["content"]) for message in request["messages"]]


class ModelServer(ThreadingHTTPServer):
    """`answers` holds, for each request: its deltas, a raw body, an HTTP status, or a function for one.

    Deltas may end with a finish reason, and a status may be paired with the server's words.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answers, self.requests, self.headers = [], [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"authorization": self.headers["Authorization"]})
        self.server.headers.append(self.headers)
        answer = self.server.answers.pop(0)
        answer = answer() if callable(answer) else answer
        answer, words = answer if isinstance(answer, tuple) else (answer, "the key sk-private is wrong")
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header(
            "Content-Type", "application/json" if isinstance(answer, int) else "text/event-stream"
        )
        self.end_headers()
        if isinstance(answer, int):
            self.wfile.write(json.dumps({"error": {"message": words}}).encode())
            return
        if isinstance(answer, bytes):
            self.wfile.write(answer)
            return
        *answer, finish = answer if answer and isinstance(answer[-1], str) else [*answer, "stop"]
        last = [{"index": 0, "delta": {}, "finish_reason": finish}]
        for choices in [*([{"index": 0, "delta": delta}] for delta in answer), last, []]:
            chunk = {
                "id": "a",
                "object": "chat.completion.chunk",
                "created": 1,
                "model": "m",
                "choices": choices,
            }
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass
