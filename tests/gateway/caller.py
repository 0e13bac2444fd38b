"""An A2A caller written from the specification alone, sharing no code with the hub."""

import contextlib
import itertools
import json
import uuid
from pathlib import Path
from urllib.parse import quote

import pytest
import requests
from requests.adapters import HTTPAdapter

from tests.support.hubs import message, until

AGENTS = Path(__file__).with_name("agents.py")
BINDINGS = ("JSONRPC", "HTTP+JSON")
CONFIGS = "/tasks/{taskId}/pushNotificationConfigs"
ROUTES = {  # §5.3
    "SendMessage": ("POST", "/message:send"),
    "SendStreamingMessage": ("POST", "/message:stream"),
    "GetTask": ("GET", "/tasks/{id}"),
    "ListTasks": ("GET", "/tasks"),
    "CancelTask": ("POST", "/tasks/{id}:cancel"),
    "SubscribeToTask": ("POST", "/tasks/{id}:subscribe"),
    "CreateTaskPushNotificationConfig": ("POST", CONFIGS),
    "GetTaskPushNotificationConfig": ("GET", CONFIGS + "/{id}"),
    "ListTaskPushNotificationConfigs": ("GET", CONFIGS),
    "DeleteTaskPushNotificationConfig": ("DELETE", CONFIGS + "/{id}"),
    "GetExtendedAgentCard": ("GET", "/extendedAgentCard"),
}
ERRORS = {  # §5.4 and §9.5: the JSON-RPC code, the HTTP status and its name
    "JSON_PARSE": (-32700, 400, "INVALID_ARGUMENT"),
    "INVALID_REQUEST": (-32600, 400, "INVALID_ARGUMENT"),
    "METHOD_NOT_FOUND": (-32601, 404, "NOT_FOUND"),
    "INVALID_PARAMS": (-32602, 400, "INVALID_ARGUMENT"),
    "TASK_NOT_FOUND": (-32001, 404, "NOT_FOUND"),
    "TASK_NOT_CANCELABLE": (-32002, 400, "FAILED_PRECONDITION"),
    "UNSUPPORTED_OPERATION": (-32004, 400, "FAILED_PRECONDITION"),
    "CONTENT_TYPE_NOT_SUPPORTED": (-32005, 400, "INVALID_ARGUMENT"),
    "VERSION_NOT_SUPPORTED": (-32009, 400, "FAILED_PRECONDITION"),
}


class Refusal(Exception):
    def __init__(self, response):
        super().__init__(response.text)
        self.response, self.status = response, response.status_code
        self.error = response.json()["error"]
        details = self.error.get("data") or self.error.get("details", ())
        self.details = {one["@type"].removeprefix("type.googleapis.com/google.rpc."): one for one in details}


@contextlib.contextmanager
def refused(reason, field=None):
    """Expects this error, spelt as its binding spells it."""
    with pytest.raises(Refusal) as caught:
        yield caught
    refusal, (code, status, name) = caught.value, ERRORS[reason]
    assert refusal.details["ErrorInfo"]["reason"] == reason, refusal
    assert refusal.details["ErrorInfo"]["domain"] == "a2a-protocol.org"
    if "jsonrpc" in refusal.response.json():
        assert (refusal.status, refusal.error["code"]) == (200, code)
    else:
        assert (refusal.status, refusal.error["code"], refusal.error["status"]) == (status, status, name)
    if field:
        assert [one["field"] for one in refusal.details["BadRequest"]["fieldViolations"]] == [field]
        assert field in refusal.error["message"]


def session(source="127.0.0.1", token=None, headers=None):
    """Dials from an address of the loopback range."""
    adapter, http = HTTPAdapter(), requests.Session()
    adapter.init_poolmanager(1, 32, source_address=(source, 0))
    http.mount("http://", adapter)
    http.trust_env = False
    http.headers.update((headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {}))
    return http


class Caller:
    def __init__(self, hub, inbound, binding="JSONRPC", **options):
        self.hub, self.id, self.binding = hub, inbound, binding
        self.url = f"{hub.url}/a2a/{inbound}"
        self.http = session(**options)

    def other(self, **options):
        """Someone else, at the same endpoint."""
        return Caller(self.hub, self.id, self.binding, **options)

    def request(self, operation, params=None, headers=None):
        options = {"headers": headers, "stream": True, "timeout": 30}
        if self.binding == "JSONRPC":
            body = {"jsonrpc": "2.0", "id": 7, "method": operation, "params": params or {}}
            return self.http.post(self.url, json=body, **options)
        (verb, path), rest = ROUTES[operation], dict(params or {})
        for name in ("taskId", "id"):
            if f"{{{name}}}" in path:
                path = path.replace(f"{{{name}}}", quote(rest.pop(name), safe=""))
        if verb == "POST":
            return self.http.post(self.url + path, json=rest, **options)
        query = {key: json.dumps(value) if type(value) is bool else value for key, value in rest.items()}
        return self.http.request(verb, self.url + path, params=query, **options)

    def call(self, operation, params=None, headers=None):
        """The result; or, for a stream, its `Events`."""
        return answer(self.request(operation, params, headers))

    def send(self, text="say hi", *, wait=True, configuration=None, headers=None, **fields):
        configuration = {"returnImmediately": not wait} | (configuration or {})
        params = {"message": message(text, **fields), "configuration": configuration}
        return self.call("SendMessage", params, headers)["task"]

    def stream(self, text="say hi", *, headers=None, **fields):
        return self.call("SendStreamingMessage", {"message": message(text, **fields)}, headers)

    def subscribe(self, task, after=None):
        return self.call("SubscribeToTask", {"id": task["id"]}, after and {"Last-Event-ID": after})

    def get(self, task, **params):
        return self.call("GetTask", {"id": task["id"]} | params)

    def cancel(self, task):
        return self.call("CancelTask", {"id": task["id"]})

    def list(self, **params):
        return self.call("ListTasks", params)

    def once(self, task, wanted):
        """The task, once it is in this state."""
        return until(lambda: state(now := self.get(task)) == wanted and now)

    def card(self):
        return self.http.get(f"{self.url}/agent-card.json").json()


def answer(response):
    if response.headers["Content-Type"] == "text/event-stream":
        return Events(response)
    body = response.json()
    if "error" in body:
        raise Refusal(response)
    assert response.status_code == 200
    return body["result"] if "jsonrpc" in body else body


class Events:
    """A stream's events, as they come. `ids` has the id of each that was taken."""

    def __init__(self, response):
        self.response, self.ids = response, []
        self.close = response.close
        self._events = self._read()

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._events)

    def take(self, count):
        return list(itertools.islice(self, count))

    def _read(self):
        rest = b""
        for piece in self.response.iter_content(None):
            *blocks, rest = (rest + piece).split(b"\n\n")
            for block in (block for block in blocks if not block.startswith(b":")):
                label, data = block.split(b"\n")  # one event is one data line
                self.ids.append(label.removeprefix(b"id: ").decode())
                body = json.loads(data.removeprefix(b"data: "))
                yield body["result"] if "jsonrpc" in body else body
        assert not rest


class Flag:
    """A file that an agent can `wait` for or `mark`."""

    def __init__(self, path):
        self.path = path

    def __str__(self):
        return str(self.path)

    def set(self):
        self.path.touch()

    @property
    def marks(self):
        return self.path.stat().st_size if self.path.exists() else 0

    def marked(self, count=1):
        until(lambda: self.marks >= count)


def publish(hub, preset="actor", binding="JSONRPC", **fields):
    """A caller of a new inbound, which has no tasks yet."""
    made = hub.act("inbound.create", **{"name": "Test", "preset": preset} | fields)
    return Caller(hub, made["id"], binding, token=fields.get("token"))


def new_token(hub, **scopes):
    return hub.act("token.create", name=f"client-{uuid.uuid4()}", **scopes)["token"]


def attempt(hub, action, **fields):
    """A control action that may be refused."""
    return hub.http.post(f"{hub.url}/a2a/api", json={"action": action} | fields, headers=hub.admin)


def read(hub, name, **query):
    return hub.http.get(f"{hub.url}/a2a/api/{name}".rstrip("/"), params=query, headers=hub.admin).json()


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def parts(task):
    return [part for artifact in task.get("artifacts", ()) for part in artifact["parts"]]


def text(task):
    return "".join(part.get("text", "") for part in parts(task))


def said(task):
    return "".join(part["text"] for part in task["status"]["message"]["parts"])


def ids(page):
    return [task["id"] for task in page["tasks"]]


def streamed(events):
    """The text that the chunks among these events come to."""
    texts = {}
    for chunk in (event["artifactUpdate"] for event in events if "artifactUpdate" in event):
        name = chunk["artifact"]["artifactId"]
        before = texts.get(name, "") if chunk.get("append") else ""
        texts[name] = before + text({"artifacts": [chunk["artifact"]]})
    return "".join(texts.values())


def states(events):
    return [state(body) for event in events for body in event.values() if "status" in body]


def counted(count):
    return "".join(f"{number}," for number in range(count))
