"""The hub's end of the worker socket, played by a test."""

import contextlib
import json
import queue
import threading

from websockets.sync.server import serve

from meshgate.agents.definition import by_name
from meshgate.agents.runtime.worker import Worker
from meshgate.client.http.hub_api import HubApi


class Socket:
    def __init__(self, connection):
        self.connection = connection
        self.frames = []
        self.skipped = {"health"}
        self.offer = self.next()

    def next(self, timeout=15):
        while not self.frames:
            frames = json.loads(self.connection.recv(timeout))
            frames = frames if isinstance(frames, list) else [frames]
            self.frames = [frame for frame in frames if frame["type"] not in self.skipped]
        return self.frames.pop(0)

    def until(self, kind):
        frames = [self.next()]
        while frames[-1]["type"] != kind:
            frames.append(self.next())
        return frames

    def send(self, kind, **fields):
        self.connection.send(json.dumps({"type": kind} | fields))

    def welcome(self, limit=64 << 20):
        self.send("welcome", maxOutputBytes=limit)
        return self

    def start(self, preset, task="t", text="hi", run=1, **fields):
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}], "contextId": "c"}
        self.send("start", task=task, run=run, preset=preset, message=message, **fields)


class ScriptedHub(contextlib.ExitStack):
    def __init__(self, home):
        super().__init__()
        self.home = home
        self.failures = queue.SimpleQueue()
        self._sockets = queue.SimpleQueue()
        self._over = threading.Event()
        server = serve(self._hold, "127.0.0.1", 0, max_size=None, max_queue=None, close_timeout=1)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        self.callback(server.shutdown)
        self.callback(self._over.set)

    def _hold(self, connection):
        self._sockets.put(connection)
        self._over.wait()

    def accept(self):
        return Socket(self._sockets.get(timeout=30))

    def worker(self, *agents, **options):
        hub = HubApi(self.url, "token", self.home)
        worker = Worker(by_name(agents), hub, on_ready=lambda: None, on_failure=self.failures.put, **options)
        worker.start()
        self.callback(worker.close)
        return worker
