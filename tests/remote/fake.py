"""A remote agent that misbehaves on demand, on a real socket."""

import collections
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CARD = "/.well-known/agent-card.json"


def task(state="COMPLETED", text=None, says=None):
    status = {"state": f"TASK_STATE_{state}"}
    if says:
        status["message"] = said(says)
    made = {"artifacts": [{"artifactId": "a", "parts": [{"text": text}]}]} if text else {}
    return {"id": "t1", "contextId": "c1", "status": status} | made


def said(text):
    return {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": text}]}


def chunk(text, append=True, artifact="a"):
    made = {"artifactId": artifact, "parts": [{"text": text}]}
    return {"artifactUpdate": {"taskId": "t1", "artifact": made, "append": append}}


def becomes(state, says=None):
    return {"statusUpdate": {"taskId": "t1", "status": task(state, says=says)["status"]}}


WORKING = {"task": task("WORKING")}
DONE = becomes("COMPLETED")


# Each of these makes an answer: a function of the request.


def http(status=200, body=b"", **headers):
    def answer(request):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        request.send_response(status)
        for name, value in {"Content_Length": len(content), **headers}.items():
            request.send_header(name.replace("_", "-"), value)
        request.end_headers()
        request.wfile.write(content)

    return answer


def result(value):
    return http(200, {"jsonrpc": "2.0", "id": 1, "result": value})


def error(code, message="no"):
    return http(200, {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}})


def stream(*events, then=None, ids=None):
    """Events, with ids from `ids` on. The connection then closes, unless `then` does something else."""

    def answer(request):
        request.close_connection = True
        request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for number, event in enumerate(events):
            body = event if "error" in event else {"result": event}
            label = "" if ids is None else f"id: {ids + number}\n"
            request.wfile.write(f"{label}data: {json.dumps(body)}\n\n".encode())
        if then:
            then(request)

    return answer


def endless(head, piece, pause=0):
    def answer(request):
        request.wfile.write(head)
        while not request.server.ending.wait(pause):
            request.wfile.write(piece)

    return answer


def silence(request):
    request.server.ending.wait()


def hang_up(request):
    request.close_connection = True


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(self.body) if self.headers.get("Content-Type") == "application/json" else {}
        key = body.get("method") if self.path == "/rpc" else self.path
        self.params = body.get("params", body)
        self.server.seen[key].append(Seen(self.headers, self.params, self.client_address[1]))
        answers = self.server.answers.get(key, [http(404)])
        with contextlib.suppress(OSError):
            (answers.pop(0) if len(answers) > 1 else answers[0])(self)

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


Seen = collections.namedtuple("Seen", "headers params port")


class Fake(ThreadingHTTPServer):
    """Answers are set by JSON-RPC method or by path. They are used in order, and the last one stays."""

    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answers, self.seen = {}, collections.defaultdict(list)
        self.ending = threading.Event()
        self.on(CARD, http(200, self.card()))
        self.on("CancelTask", result(task("CANCELED")))
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.ending.set()
        self.shutdown()
        self.server_close()

    def on(self, key, *answers):
        self.answers[key] = list(answers)

    def card(self, streaming=True, **interface):
        first = {"url": f"{self.url}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"} | interface
        return {"name": "fake", "supportedInterfaces": [first], "capabilities": {"streaming": streaming}}

    def handle_error(self, *_):
        """Clients hang up on purpose here."""
