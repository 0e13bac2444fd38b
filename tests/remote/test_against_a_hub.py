"""The client against a hub: batches, large files and skills. Results over 8 MiB go by reference here."""

import base64
import hashlib
import json
import random

import pytest

from meshgate import File, Hub, RemoteAgent
from meshgate.cli.slash import Slash
from meshgate.client.a2a.large_files import MAX_INLINE_BYTES
from tests.remote.fake import result, task
from tests.support.hubs import RunningHub, until
from tests.support.peers import PEERS

LARGE = 9 << 20
AGENTS = """
import hashlib
from meshgate import Agent, File, agent

@agent
def digest(turn):
    return [hashlib.sha256(file.content).hexdigest() for file in turn.files]

@agent
def zeros(size: int):
    return File("zeros.bin", bytes(size))

@agent
def relay(turn):
    result = turn.start(turn.text, data=turn.data[0] if turn.data else None, files=turn.files).result()
    return result.data or [len(file.content) for file in result.files]

sums = Agent("sums", project="main")

@sums.skill
def double(n: int) -> str:
    return str(2 * n)

@sums.skill
def negate(n: int) -> str:
    return str(-n)
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    (folder / "agents.py").write_text((PEERS / "agent.py").read_text() + AGENTS)
    with RunningHub(folder, folder / "agents.py", max_output_bytes=8 << 20) as hub:
        yield hub


def test_a_batch_of_500_gets_500_answers(hub):
    texts = [f"text {number}" for number in range(500)]
    with RemoteAgent(f"{hub.url}/a2a/peer") as remote:
        assert [answer.text for answer in remote.map(texts, concurrency=50)] == texts


def test_leaving_a_batch_cancels_its_tasks(hub):
    with RemoteAgent(f"{hub.url}/a2a/peer") as remote:
        for _ in remote.map(["count", *["hang"] * 5]):
            break
        until(lambda: len(remote.list(state="TASK_STATE_CANCELED")) == 5)


def test_files_go_inline_while_they_fit_and_then_by_reference(hub, tmp_path):
    contents = [random.Random(1).randbytes(size) for size in (MAX_INLINE_BYTES - 1000, 9 << 20, 2000, 10)]
    (tmp_path / "b").write_bytes(contents[1])
    files = [File("a", contents[0]), tmp_path / "b", File("c", contents[2]), File("d", contents[3])]
    with RemoteAgent(f"{hub.url}/a2a/digest") as remote:
        answer = remote.send(files=files)
        assert answer.data == [[hashlib.sha256(one).hexdigest() for one in contents]]
        sent = remote.get(answer.task_id).task.history[0].parts
    assert [bool(part.url) for part in sent] == [False, True, True, False]


def test_a_large_result_is_fetched_when_it_is_read_or_saved(hub, tmp_path):
    size = LARGE
    [file] = RemoteAgent(f"{hub.url}/a2a/zeros").send(data={"size": size}).files
    assert file.url and file.content == bytes(size)
    passed_on = RemoteAgent(f"{hub.url}/a2a/digest").send(files=[file])
    assert passed_on.data == [[hashlib.sha256(bytes(size)).hexdigest()]]
    hub.cli("call", "zeros", json.dumps({"size": size}), "--save", tmp_path)
    assert (tmp_path / "zeros.bin").stat().st_size == size


def test_the_hub_carries_large_files_to_and_from_an_outbound(hub, fake):
    for name, url in {
        "far-digest": f"{hub.url}/a2a/digest",
        "far-zeros": f"{hub.url}/a2a/zeros",
        "plain": fake.url,
    }.items():
        hub.act("outbound.create", name=name, agentCardUrl=url)
    fake.on("SendStreamingMessage", result({"task": task(text="ok")}))
    relay, content = RemoteAgent(f"{hub.url}/a2a/relay"), bytes(7 << 20)
    assert relay.send("far-digest", files=[File("a", content)]).data == [
        [[hashlib.sha256(content).hexdigest()]]
    ]
    assert relay.send("far-zeros", data={"size": LARGE}).data == [[LARGE]]
    relay.send("plain", files=[File("a", content)])
    assert (
        base64.b64decode(fake.seen["SendStreamingMessage"][0].params["message"]["parts"][-1]["raw"])
        == content
    )


def test_a_link_is_not_fetched_from_an_agent_that_is_no_hub(fake, remote):
    link = {"url": f"{fake.url}/v1/files/{'0' * 40}"}
    fake.on("GetTask", result(task() | {"artifacts": [{"artifactId": "a", "parts": [link]}]}))
    with pytest.raises(ValueError, match="not fetched"):
        _ = remote.get("t1").files[0].content


def test_a_mesh_message_names_a_skill(hub):
    until(lambda: Hub(hub.url).profiles())
    with Hub(hub.url).join("main", "alice") as alice:
        assert alice.ask("sums", '{"n": 4}', skill="negate").text == "-4"
        assert json.loads(alice.history(sender="alice")[-1].envelope())["skill"] == "negate"
    assert hub.cli("send", "main", '{"n": 4}', "--to", "sums", "--skill", "double", "--ask").stdout == "8\n"


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("Bob's helper", "Bob's helper"),
        ("Bob's and James' helper", "Bob's and James' helper"),
        ("\"Bob's  own\" 'little  helper'", "Bob's  own little  helper"),
    ],
)
def test_an_apostrophe_in_a_slash_line_is_text(hub, typed, stored):
    made = json.loads(Slash(Hub(home=hub.home))(f"/a2a inbound create bob peer {typed} --json"))
    assert RemoteAgent(f"{hub.url}/a2a/{made['id']}").card.description == stored
