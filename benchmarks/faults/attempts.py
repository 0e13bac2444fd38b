"""Each tries one thing at a given size, and returns the refusal, or nothing if it was taken."""

import base64
import contextlib
import json
import socket
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import requests
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection, connect

from benchmarks import answers, frames, load
from meshgate import Hub
from tests.support.hubs import RunningHub

AGENTS = """
@agent
def quiet(turn):
    return "ok"

@agent
def loud(turn):
    for _ in range(int(turn.text) * 16):
        yield "x" * 65536

@agent
def keeper(turn):
    turn.state["kept"] = "x" * int(turn.text)
    turn.save()
    return "ok"
"""
_SEND = "/a2a/quiet/message:send"


def a2a_body(hub: RunningHub, size: int) -> str:
    return _post(hub, _SEND, json.dumps(load.saying("hi")).encode().ljust(size))


def chunked_body(hub: RunningHub, size: int) -> str:
    first = json.dumps(load.saying("hi")).encode().ljust(65536)
    return _post(hub, _SEND, iter([first, *[b" " * 65536] * (size // 65536 - 1)]))


def depth(hub: RunningHub, levels: int) -> str:
    nested = "[" * (levels - 4) + "]" * (levels - 4)  # inside the body, message, parts and part
    return _post(
        hub, _SEND, json.dumps(load.saying("?")).replace('"text": "?"', f'"data": {nested}').encode()
    )


def parts(hub: RunningHub, count: int) -> str:
    message = load.saying("")["message"] | {"parts": [{"text": "x"}] * count}
    return _post(hub, _SEND, json.dumps({"message": message}).encode())


def output(hub: RunningHub, mebibytes: int) -> str:
    return _failure(hub.send("loud", str(mebibytes)))


def state(hub: RunningHub, size: int) -> str:
    return _failure(hub.send("keeper", str(size)))


def tasks(hub: RunningHub, count: int) -> str:
    def waiting() -> tuple[bytes, Callable[[bytes], object]]:
        params = load.saying("wait ever") | {"configuration": {"returnImmediately": True}}
        return load.request(url, load.rpc("SendMessage", params)), answers.task_in

    url = f"{hub.url}/a2a/bench"
    try:
        load.hammer({url: waiting}, 32, 600, count)
    except answers.WrongAnswer as refusal:
        return str(refusal).partition(":")[0]
    return ""


def requests_a_minute(hub: RunningHub, count: int) -> str:
    """Of a stranger, which is what any caller through an unknown proxy is."""
    hub.act("inbound.update", id="quiet", public=True)
    bodies = (json.dumps(load.saying("hi")).encode() for _ in range(count))
    return _first([_post(hub, _SEND, body, {"Via": "proxy"}) for body in bodies])


def webhooks(hub: RunningHub, count: int) -> str:
    path = f"/a2a/bench/tasks/{hub.send('bench', 'wait ever', wait=False)['id']}/pushNotificationConfigs"
    with socket.create_server(("127.0.0.1", 0)) as receiver:
        hooks = (
            {"id": f"h{n}", "url": f"http://127.0.0.1:{receiver.getsockname()[1]}/"} for n in range(count)
        )
        return _first([_post(hub, path, json.dumps(hook).encode(), {}) for hook in hooks])


def control_body(hub: RunningHub, size: int) -> str:
    return _post(hub, "/a2a/api", b'{"action": "inbound.enable", "id": "side"}'.ljust(size))


def project_body(hub: RunningHub, size: int) -> str:
    return _post(hub, "/api/projects.create", (b'{"name": "p%d"}' % size).ljust(size))


def project_name(hub: RunningHub, length: int) -> str:
    return _post(hub, "/api/projects.create", json.dumps({"name": "p" * length}).encode())


def member_name(hub: RunningHub, length: int) -> str:
    with _socket(hub) as peer:
        peer.send(frames.hello("main", "m" * length))
        return str(json.loads(peer.recv(30)).get("code", ""))


def message_id(hub: RunningHub, length: int) -> str:
    return _mesh(hub, [_mail("hi", messageId="m" * length)])


def content(hub: RunningHub, size: int) -> str:
    return _mesh(hub, [_mail("x" * size)])


def zipped(hub: RunningHub, size: int) -> str:
    """It claims 4 MiB, whatever it holds."""
    packer = zlib.compressobj(wbits=31)
    data = b"".join(packer.compress(b"x" * 2**20) for _ in range(size >> 20)) + packer.flush()
    payload = {
        "encoding": "gzip+base64",
        "data": base64.b64encode(data).decode(),
        "uncompressedBytes": 4 << 20,
    }
    return _mesh(hub, [_mail("", payload=payload)])


def frame(hub: RunningHub, size: int) -> str:
    return _mesh(hub, [_mail("hi").ljust(size)])


def attachments(hub: RunningHub, count: int) -> str:
    return _mesh(hub, [_mail("hi", attachments=[_attachment(f"a{number}") for number in range(count)])])


def attachment_name(hub: RunningHub, length: int) -> str:
    return _mesh(hub, [_mail("hi", attachments=[_attachment("a" * length)])])


def batch(hub: RunningHub, count: int) -> str:
    return _mesh(hub, [f"[{','.join(_mail('hi') for _ in range(count))}]"])


def mailbox(hub: RunningHub, count: int) -> str:
    return _mesh(hub, (f"[{','.join(_mail('hi') for _ in range(500))}]" for _ in range(count // 500)), 500)


def large_mail(hub: RunningHub, count: int) -> str:
    return _mesh(hub, (_mail("x" * (4 << 20)) for _ in range(count)))


def _first(refusals: Iterable[str]) -> str:
    return next(filter(None, refusals), "")


def _failure(task: dict[str, Any]) -> str:
    return "the task failed" if task["status"]["state"] == "TASK_STATE_FAILED" else ""


def _post(
    hub: RunningHub, path: str, body: bytes | Iterator[bytes], token: dict[str, str] | None = None
) -> str:
    headers = {"Content-Type": "application/json", **(hub.admin if token is None else token)}
    try:
        answer = hub.http.post(hub.url + path, data=body, headers=headers, timeout=60)
    except requests.ConnectionError:
        return "cut off"
    return str(answer.json().get("error", {}).get("code", "")) if answer.ok else f"HTTP {answer.status_code}"


def _mail(text: str, **fields: object) -> str:
    return frames.message("away", text, queue=True, **fields)


def _attachment(name: str) -> dict[str, object]:
    return {"name": name, "payload": {"encoding": "base64", "data": "eA==", "uncompressedBytes": 1}}


def _socket(hub: RunningHub) -> contextlib.AbstractContextManager[ClientConnection]:
    return connect(f"{hub.ws_url}/v1/connect", max_size=None, max_queue=None, proxy=None)


def _mesh(hub: RunningHub, sends: Iterable[str], messages_each: int = 1) -> str:
    """Sends to the mailbox of a member who is away, in a new project."""
    project = hub.create_project()
    with Hub(hub.url) as client:
        client.join(project, "away").close()
    with _socket(hub) as peer:
        peer.send(frames.hello(project, "sender", features=["mailbox", "batch"]))
        answers = _answers(peer)
        try:
            for one in sends:
                peer.send(one)
                if refusal := _first([next(answers) for _ in range(messages_each)]):
                    return refusal
        except ConnectionClosed as closed:
            return f"closed with {closed.rcvd.code}" if closed.rcvd else "cut off"
    return ""


def _answers(peer: ClientConnection) -> Iterator[str]:
    """For each message, its error code or nothing."""
    while True:
        found = json.loads(peer.recv(60))
        for one in found if isinstance(found, list) else [found]:
            if one["type"] in ("accepted", "error"):
                yield one.get("code", "")
