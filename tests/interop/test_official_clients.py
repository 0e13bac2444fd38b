"""The official SDKs' clients against our hub."""

import asyncio
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, new_text_message
from google.protobuf.json_format import ParseDict
from websockets.sync.client import connect

from tests.support.hubs import ROOT, RunningHub, message
from tests.support.peers import COUNT, PEERS, official_client

TOKEN = "the-token-of-the-locked-inbound"
CLIENTS = [
    ("python-1.0", "JSONRPC"),
    ("python-1.0", "HTTP+JSON"),
    ("python-0.3", "JSONRPC"),
    ("javascript", "JSONRPC"),
    ("javascript", "HTTP+JSON"),
]


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("hub"), PEERS / "agent.py") as hub:
        hub.locked = hub.act("inbound.create", name="locked", preset="peer")["id"]
        hub.act("inbound.setAuth", id=hub.locked, token=TOKEN)
        yield hub


async def ask_with_the_sdk(url, text, streaming):
    request = types.SendMessageRequest(message=new_text_message(text, role=types.Role.ROLE_USER))
    async with await create_client(url, ClientConfig(streaming=streaming)) as client:
        events = [event async for event in client.send_message(request)]
    artifacts = [one for event in events for one in (*event.task.artifacts, event.artifact_update.artifact)]
    return get_artifact_text([one for one in artifacts if one.parts][-1])  # the last chunk holds it all


@pytest.mark.parametrize("token", ["", TOKEN], ids=["open", "token"])
@pytest.mark.parametrize(("sdk", "binding"), CLIENTS)
def test_every_operation(hub, sdk, binding, token):
    report = official_client(sdk, f"{hub.url}/a2a/{hub.locked if token else 'peer'}", binding, token)
    assert report == {
        "send": ["completed", "hello"],
        "get": ["completed", "hello"],
        "file": ["a.bin", "00ff"],
        "reply": "directly",
        "stream": ["completed", COUNT],
        "ask": ["input-required", "Which?"],
        "continue": ["completed", "blue", True],
        "cancel": "canceled",
        "subscribe": "canceled",
        "cancelTwice": True,
        "missing": True,
        "webhook": True,
    }


@pytest.mark.parametrize("streaming", [False, True])
def test_the_first_example_answers_at_the_hubs_own_card(start_hub, streaming):
    hub = start_hub(ROOT / "examples" / "hello.py")
    assert asyncio.run(ask_with_the_sdk(hub.url, "hi", streaming)) == "HI"


def test_what_we_send_parses_strictly(hub):
    def call(method, params, kind):
        return ParseDict(hub.rpc("peer", method, params)["result"], kind())

    parts = [{"text": "x"}, {"data": [1, None]}, {"raw": "AP8=", "filename": "a"}, {"url": f"{hub.url}/a"}]
    task = call("SendMessage", {"message": message(parts=parts)}, types.SendMessageResponse).task
    assert sum(len(artifact.parts) for artifact in task.artifacts) == 4
    assert call("SendMessage", {"message": message("reply")}, types.SendMessageResponse).message.parts
    assert call("GetTask", {"id": task.id}, types.Task) == task
    assert task in call("ListTasks", {"includeArtifacts": True}, types.ListTasksResponse).tasks
    waiting = hub.send("peer", "ask")
    assert (
        call("CancelTask", {"id": waiting["id"]}, types.Task).status.state
        == types.TaskState.TASK_STATE_CANCELED
    )

    key = {"taskId": task.id, "id": "hook"}
    hook = key | {"url": f"{hub.url}/hook", "authentication": {"scheme": "Bearer", "credentials": "c"}}
    assert call("CreateTaskPushNotificationConfig", hook, types.TaskPushNotificationConfig).id == "hook"
    stored = call("GetTaskPushNotificationConfig", key, types.TaskPushNotificationConfig)
    listed = call(
        "ListTaskPushNotificationConfigs", {"taskId": task.id}, types.ListTaskPushNotificationConfigsResponse
    )
    assert list(listed.configs) == [stored]


@pytest.mark.parametrize("text", ["count", "ask", "fail", "crash", "reply"])
def test_what_we_stream_parses_strictly(hub, text):
    response = requests.post(
        f"{hub.url}/a2a/peer/message:stream", json={"message": message(text)}, timeout=60
    )
    lines = [line[5:] for line in response.text.splitlines() if line.startswith("data:")]
    kinds = [ParseDict(json.loads(line), types.StreamResponse()).WhichOneof("payload") for line in lines]
    assert (kinds[0], kinds[-1]) == ("task", "status_update")


def test_a_card_for_1_0_alone_parses_strictly(start_hub):
    hub = start_hub(ROOT / "examples" / "conformance.py")
    hub.act("inbound.setAuth", id="conformance", token=TOKEN)
    card = ParseDict(hub.http.get(f"{hub.url}/.well-known/agent-card.json").json(), types.AgentCard())
    assert card.security_schemes["bearer"].http_auth_security_scheme.scheme.lower() == "bearer"
    assert {one.protocol_version for one in card.supported_interfaces} == {"1.0"}


def test_the_sdk_gets_its_answer_from_a_plain_mesh_member(hub):
    project = hub.create_project()
    inbound = hub.act("inbound.create", name="bridge", preset=f"mesh:{project}/bob")["id"]
    with connect(f"{hub.ws_url}/v1/connect", proxy=None) as bob, ThreadPoolExecutor() as pool:
        frames = (json.loads(bob.recv(30)) for _ in itertools.count())
        bob.send(json.dumps({"type": "hello", "protocolVersion": 3, "project": project, "name": "bob"}))
        assert next(frames)["type"] == "claimed"
        answer = pool.submit(
            asyncio.run, ask_with_the_sdk(f"{hub.url}/a2a/{inbound}", "ping", streaming=True)
        )

        asked = next(frame["message"] for frame in frames if frame["type"] == "message")
        assert asked["payload"]["data"] == "ping"
        bob.send(json.dumps({"type": "delivered", "messageId": asked["messageId"]}))
        reply = {
            "type": "message",
            "requestId": "1",
            "messageId": "pong-1",
            "target": {"type": "agent", "name": asked["from"]["name"]},
            "payload": {"encoding": "identity", "data": "pong", "uncompressedBytes": 4},
            "attachments": [],
        }
        bob.send(json.dumps(reply))
        assert answer.result(30) == "pong"
