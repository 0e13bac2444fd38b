"""What the tests of Chat Completions and MCP share."""

import json
import socket
import uuid
from pathlib import Path

from tests.support.hubs import until

AGENTS = Path(__file__).with_name("agents.py")
STRANGER = {"X-Forwarded-For": "192.0.2.1"}  # a request through a proxy that the hub does not trust


def unique():
    return f"u{uuid.uuid4().hex}"


def new_token(hub, name=None, **grants):
    return hub.act("token.create", name=name or unique(), **grants)["token"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def task_of(hub, inbound, text, token=None):
    """The task that a message with this text began, as its owner sees it. The admin, if no token is given."""

    def found():
        listed = hub.rpc(inbound, "ListTasks", {"pageSize": 100}, headers=bearer(token or hub.token))[
            "result"
        ]
        return next(
            (task for task in listed["tasks"] if task["history"][0]["parts"][0].get("text") == text), None
        )

    return until(found)


def wait_for_state(hub, inbound, text, state):
    until(lambda: task_of(hub, inbound, text)["status"]["state"] == f"TASK_STATE_{state}")


def post_and_leave_open(hub, path, body, headers=()):
    """Gives the connection, which the test may hang up."""
    data = json.dumps(body).encode()
    fields = {"Host": "127.0.0.1", "Content-Type": "application/json", "Content-Length": len(data)}
    head = "".join(f"{name}: {value}\r\n" for name, value in (fields | hub.admin | dict(headers)).items())
    connection = socket.create_connection(("127.0.0.1", hub.port))
    connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + data)
    return connection
