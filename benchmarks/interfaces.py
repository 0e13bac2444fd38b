"""Every way to say something to the echo agent and hear its answer."""

import contextlib
import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import msgspec
from a2a import types
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from openai import OpenAI
from websockets.sync.client import connect

from benchmarks import answers, frames, load
from benchmarks.answers import WrongAnswer, expect
from meshgate import Hub, RemoteAgent
from meshgate.wire.content import unpack_text
from meshgate.wire.mesh import Payload
from tests.support.hubs import MESHGATE, RunningHub

Ask = Callable[[str], str]
CONTEXT = "one-conversation"


def prepare(hub: RunningHub) -> None:
    """The remote agent is the hub's own `side`, reached over HTTP like any other."""
    hub.act("outbound.create", name="far", agentCardUrl=f"{hub.url}/a2a/side", project="main")
    hub.act("inbound.create", name="bridge", preset="mesh:main/bench", endpointPath="/bridge")


def json_rpc(hub: RunningHub, path: str = "/a2a/bench") -> Iterator[Ask]:
    with load.Connection(hub.url) as connection:

        def ask(text: str) -> str:
            body = load.rpc("SendMessage", load.saying(text, contextId=CONTEXT))
            return _said(answers.task_in(connection.send(load.request(hub.url + path, body)).finish()))

        yield ask


def http_json(hub: RunningHub) -> Iterator[Ask]:
    with load.Connection(hub.url) as connection:

        def ask(text: str) -> str:
            body = msgspec.json.encode(load.saying(text, contextId=CONTEXT))
            answer = connection.send(load.request(f"{hub.url}/a2a/bench/message:send", body)).finish()
            return _said(answers.decoded(answer, answers.Event).task)

        yield ask


def version_03(hub: RunningHub) -> Iterator[Ask]:
    with load.Connection(hub.url) as connection:

        def ask(text: str) -> str:
            ids = {"messageId": uuid.uuid4().hex, "contextId": CONTEXT}
            message = {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": text}], **ids}
            body = load.rpc("message/send", {"message": message})
            answer = connection.send(
                load.request(f"{hub.url}/a2a/bench", body, {"A2A-Version": "0.3"})
            ).finish()
            return _said(answers.decoded(answer, answers.Got).result, "completed")

        yield ask


def remote_agent(hub: RunningHub) -> Iterator[Ask]:
    with RemoteAgent(f"{hub.url}/a2a/bench") as remote:
        yield lambda text: remote.send(text, context_id=CONTEXT).text


def websocket(hub: RunningHub) -> Iterator[Ask]:
    with connect(f"{hub.ws_url}/v1/connect", max_size=None, proxy=None) as socket:

        def ask(text: str) -> str:
            socket.send(frames.message("bench", text))
            while (frame := json.loads(socket.recv(load.PATIENCE_SECONDS)))["type"] != "message":
                if frame["type"] == "error":
                    raise WrongAnswer(frame)
            socket.send(frames.delivered(frame["message"]["messageId"]))
            return unpack_text(msgspec.convert(frame["message"]["payload"], Payload))

        socket.send(frames.hello("main", "plain"))
        yield ask


def member(hub: RunningHub, to: str = "bench") -> Iterator[Ask]:
    with Hub(hub.url) as client, client.join("main", f"asks-{to}") as me:
        yield lambda text: me.ask(to, text).text


def mcp_tool(hub: RunningHub) -> Iterator[Ask]:
    program, *words = [*MESHGATE, "mcp", "main", "--as", "coder"]
    assistant = Client(StdioServerParameters(command=program, args=words, env=hub.env))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(assistant) as client:
        [tool] = [one.name for one in portal.call(client.list_tools).tools if one.name.startswith("a2a__far")]
        yield lambda text: portal.call(client.call_tool, tool, {"prompt": text}).content[0].text


def mcp_over_http(hub: RunningHub) -> Iterator[Ask]:
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(f"{hub.url}/mcp")) as client,
    ):
        yield lambda text: portal.call(client.call_tool, "bench__chat", {"prompt": text}).content[0].text


def chat_completions(hub: RunningHub) -> Iterator[Ask]:
    with OpenAI(base_url=f"{hub.url}/v1", api_key=hub.token) as client:

        def ask(text: str) -> str:
            said = [{"role": "user", "content": text}]
            return client.chat.completions.create(model="bench", messages=said).choices[0].message.content

        yield ask


def over_grpc(hub: RunningHub) -> Iterator[Ask]:
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{hub.settings['grpc_port']}", options) as channel:
        send = A2AServiceStub(channel).SendMessage

        def ask(text: str) -> str:
            ids = {"message_id": uuid.uuid4().hex, "context_id": CONTEXT}
            message = types.Message(role=types.Role.ROLE_USER, parts=[types.Part(text=text)], **ids)
            task = send(types.SendMessageRequest(tenant="bench", message=message)).task
            return "".join(part.text for artifact in task.artifacts for part in artifact.parts)

        yield ask


def command_line(hub: RunningHub) -> Iterator[Ask]:
    yield lambda text: hub.cli("call", "bench", "-", "--context", CONTEXT, input=text).stdout.removesuffix(
        "\n"
    )


def _said(task: answers.Task | None, state: str = answers.COMPLETED) -> str:
    if task is None:
        raise WrongAnswer("there is no task")
    expect(task.status.state, state, "the state")
    return task.text


_GENERATORS: dict[str, Callable[..., Iterator[Any]]] = {
    "JSON-RPC": json_rpc,
    "HTTP+JSON": http_json,
    "A2A 0.3": version_03,
    "gRPC": over_grpc,
    "Chat Completions": chat_completions,
    "MCP over HTTP": mcp_over_http,
    "RemoteAgent": remote_agent,
    "a durable parent and its child": lambda hub: json_rpc(hub, "/a2a/parent"),
    "raw WebSocket": websocket,
    "Member.ask": member,
    "bridge, A2A to member": lambda hub: json_rpc(hub, "/bridge"),
    "bridge, member to A2A": lambda hub: member(hub, "far"),
    "meshgate mcp, to a remote": mcp_tool,
    "command line": command_line,
}
INTERFACES = {name: contextlib.contextmanager(generator) for name, generator in _GENERATORS.items()}
