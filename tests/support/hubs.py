"""Real hubs for tests: `meshgate serve` under gunicorn, on a loopback port."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import psutil
import pytest
import requests

ROOT = Path(__file__).parents[2]
MESHGATE = [sys.executable, "-m", "meshgate"]
_PORTS = range(20_000, 32_000)  # below those that the system hands out, to servers and to connections
_claims = {}


def until(check, timeout=25.0):
    """Polls until `check` gives something true, and returns that. The default ends before a lease does."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(0.02)
    return value


def free_port():
    """A port that stays free while its server starts or is down. Its UDP twin keeps other tests off it."""

    def claim():
        address, twin = ("127.0.0.1", secrets.choice(_PORTS)), socket.socket(type=socket.SOCK_DGRAM)
        try:
            twin.bind(address)
            socket.create_server(address).close()
        except OSError:
            return twin.close()
        _claims[address[1]] = twin
        return address[1]

    return until(claim)


def gone(process):
    """A zombie counts: whoever inherits an orphan may never reap it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def unavailable(reason):
    """Skips the test for want of a program. In CI nothing may be skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(program):
    return shutil.which(program) or unavailable(f"{program} is not on PATH")


def clean_env(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("MESHGATE_")} | extra


def hurried(folder, module, constant, value):
    """The options for a hub in which a wait or a bound of that module of meshgate is shorter."""
    lines = [f"import meshgate.{module} as hurried", f"hurried.{constant} = {value}"]
    (folder / "hurried.py").write_text("\n".join([*lines, "from meshgate.wsgi import app"]))
    command = [sys.executable, "-m", "gunicorn", "-c", "python:meshgate.server.config", "hurried:app"]
    return {"command": command, "cwd": folder}


def message(text="hi", **fields):
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]} | fields


class RunningHub:
    """`agents` is a path, or the source of an agent file. Keywords are settings."""

    def __init__(self, folder, agents=None, *, env=None, command=None, cwd=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.home = self.folder / "home"
        self.log_file = self.folder / "hub.log"
        if isinstance(agents, str):
            source, agents = agents, self.folder / "agents.py"
            agents.write_text(textwrap.dedent(source))
        self.agents = agents
        self.settings = {"port": 0} | settings
        if agents:
            self.settings["agents"] = [str(agents)]
        self.extra_env = env or {}
        self.command = command or [*MESHGATE, "serve"]
        self.cwd = cwd or self.folder
        self.http = requests.Session()
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.http.close()
        if twin := _claims.pop(self.settings["port"], None):
            twin.close()

    @property
    def env(self):
        settings = {
            f"MESHGATE_{key.upper()}": value if isinstance(value, str) else json.dumps(value)
            for key, value in self.settings.items()
        }
        return clean_env(MESHGATE_HOME=str(self.home), **settings, **self.extra_env)

    def start(self):
        """Starts it; after a `kill` or `stop`, again on the same port."""
        self.settings["port"] = self.settings["port"] or free_port()
        (self.home / "hub.json").unlink(missing_ok=True)
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.env,
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            self.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def wait_ready(self, not_pid=None):
        def ready():
            assert self.process.poll() is None, self.log
            with contextlib.suppress(FileNotFoundError, requests.RequestException):
                address = json.loads((self.home / "hub.json").read_text())
                self.url, self.pid = address["url"], address["pid"]
                return self.pid != not_pid and requests.get(f"{self.url}/healthz", timeout=30).ok

        until(ready, 60)
        self.port = self.settings["port"] = int(self.url.rsplit(":", 1)[1])
        self.ws_url = self.url.replace("http", "ws", 1)
        self.token = (self.home / "admin.token").read_text().strip()
        self.admin = {"Authorization": f"Bearer {self.token}"}
        self.http.close()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(30)

    def kill(self):
        """`kill -9` for everything: gunicorn, the hub and its worker. Returns once they have gone."""
        children = psutil.Process(self.process.pid).children() if self.process.poll() is None else []
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        until(lambda: all(map(gone, children)))

    def crash(self):
        """`kill -9` for the hub process alone. Returns once gunicorn has replaced it."""
        os.kill(self.pid, signal.SIGKILL)
        self.wait_ready(not_pid=self.pid)

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def cli(self, *arguments, **options):
        options = {"env": self.env, "capture_output": True, "text": True, "timeout": 60} | options
        return subprocess.run([*MESHGATE, *map(str, arguments)], **options)

    def rpc(self, inbound, method, params=None, **options):
        """One JSON-RPC call; gives the whole response object."""
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
        return self.http.post(f"{self.url}/a2a/{inbound}", json=body, timeout=60, **options).json()

    def send(self, inbound, text="hi", *, wait=True, headers=None, **fields):
        """`SendMessage`; gives the task."""
        params = {"message": message(text, **fields), "configuration": {"returnImmediately": not wait}}
        answer = self.rpc(inbound, "SendMessage", params, headers=headers)
        assert "result" in answer, answer
        return answer["result"]["task"]

    def act(self, action, **fields):
        """A control action that must succeed."""
        body = {"action": action} | fields
        answer = self.http.post(f"{self.url}/a2a/api", json=body, headers=self.admin, timeout=60).json()
        assert answer["ok"], answer
        return answer

    def panel_link(self, url=None):
        """A link that signs a browser in, at `url` if it reaches this hub by another."""
        answer = self.http.post(f"{self.url}/panel/link", headers=self.admin, timeout=60).json()
        return (url or self.url) + answer["path"]

    def create_project(self, name=None):
        name = name or f"p{uuid.uuid4().hex[:10]}"
        answer = self.http.post(f"{self.url}/api/projects.create", json={"name": name}, headers=self.admin)
        assert "result" in answer.json(), answer.text
        return name
