import json
import os

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshgate import File, Hub, errors
from meshgate.cli.mesh.transcript import shown
from meshgate.client.mesh import attachments
from meshgate.client.mesh.activity import Activity
from meshgate.client.mesh.attachments import AttachmentFolder, packed
from meshgate.client.mesh.received import Received
from meshgate.client.tools import remote_tool
from meshgate.wire import mesh
from meshgate.wire.a2a import Part
from meshgate.wire.tools import ToolResult, ToolSpec
from tests.support.hubs import until

TO_BOB = {"type": "agent", "name": "bob"}
texts = st.text(st.characters(codec="utf-8") | st.sampled_from('\n\r\x1b\x85\u2028"\\'), min_size=1).filter(
    str.strip
)


def stored(text="hi", files=(), sequence=1):
    sender, target = mesh.Peer("bob", "1"), mesh.Target("project")
    return mesh.Message(
        f"m{sequence}", f"p:{sequence}", "p", sequence, sender, target, *packed(text, files), 0
    )


def test_a_model_lists_writes_and_reads(join, project, tmp_path):
    (tmp_path / "notes.txt").write_text("12345")
    alice, bob = join("alice"), join("bob")
    until(alice.peers)
    tools = alice.tools([tmp_path])
    assert tools["a2a_peers"]() == "bob"
    said = tools["a2a_message"](target=TO_BOB, text="see", attachments=["notes.txt"], reply_to=None)
    assert f"{project}:1 to bob" in said and "by itself" in said
    message = bob.receive()
    assert json.loads(message.envelope()) | {"at": None} == {
        "ref": f"{project}:1",
        "from": "alice",
        "kind": "direct",
        "to": "bob",
        "project": project,
        "at": None,
        "text": "see",
        "attachments": [{"name": "notes.txt", "size": 5, "path": str(message.files[0].path)}],
    }
    bob.broadcast("thanks", reply_to=message.ref)
    line = json.loads(tools["a2a_history"].answer('{"from": "bob", "limit": "5"}'))
    assert (line["kind"], line["replyTo"], line["text"]) == ("broadcast", message.ref, "thanks")
    bob.close()
    until(lambda: not alice.peers())
    assert "mailbox" in tools["a2a_message"](target=TO_BOB, text="later")
    assert "nobody" in tools["a2a_message"](target={"type": "project"}, text="anyone?")


def test_the_schemas_are_valid_and_never_change(join):
    before = [tool.for_openai() for tool in join("alice").tools().values()]
    tools = join("bob").tools().values()
    assert [tool.for_openai() for tool in tools] == before
    for tool in tools:
        jsonschema.Draft202012Validator.check_schema(tool.for_anthropic()["input_schema"])


def test_a_model_attaches_only_what_is_under_its_folders(join, tmp_path, monkeypatch):
    work, secret = tmp_path / "work", tmp_path / "work-secret"
    work.mkdir()
    secret.write_text("key")
    (work / "link").symlink_to(secret)
    os.mkfifo(work / "pipe")
    monkeypatch.chdir(work)
    alice = join("alice")
    message = alice.tools()["a2a_message"]
    for path in (str(secret), "../work-secret", "link", "a\0b"):
        with pytest.raises(errors.Forbidden, match="outside"):
            message(target={"type": "project"}, text="here", attachments=[path])
    for path in ("pipe", ".", "missing", "x" * 5000):
        with pytest.raises(errors.BadRequest, match="not a file"):
            message(target={"type": "project"}, text="here", attachments=[path])
    assert "outside" in alice.tools(str(work))["a2a_message"].answer(
        {"target": {"type": "project"}, "text": "here", "attachments": [str(secret)]}
    )
    assert not alice.history()


@pytest.mark.parametrize(
    "arguments",
    [
        "{",
        "[]",
        "",
        {"text": "hi"},
        {"text": "hi", "target": "bob"},
        {"text": "hi", "target": {"type": "agent"}},
        {"text": "private", "target": {"type": "project", "name": "bob"}},
        {"text": "hi", "target": TO_BOB},
        {"text": "hi", "target": {"type": "project"}, "files": []},
        {"text": "hi", "target": {"type": "project"}, "attachments": ["\ud800"]},
    ],
)
def test_a_models_mistake_comes_back_as_text(join, arguments):
    assert join("alice").tools()["a2a_message"].answer(arguments).startswith("Error: ")


def test_a_remote_tool_carries_files_from_python_and_never_from_a_model():
    requests = []

    def call(name, request):
        requests.append(request)
        return ToolResult(
            "done", "TASK_STATE_COMPLETED", "t1", [Part(data=[1]), Part(raw=b"x", filename="a")]
        )

    tool = remote_tool(ToolSpec("a2a__a__b", "", {}), call)
    said = tool(prompt="go", task_id="t0", files=[File("in", b"1")], data={"a": 1})
    assert (said, said.task_id, said.data, said.files[0].content) == ("done", "t1", [[1]], b"x")
    assert (requests[0].task_id, requests[0].parts[0].raw, requests[0].parts[1].data) == (
        "t0",
        b"1",
        {"a": 1},
    )
    assert tool.answer({"prompt": "go", "files": [__file__]}).startswith("Error: ") and len(requests) == 1


def test_remote_skills_through_the_hub(agents_hub):
    for name in ("shout", "greeter"):
        agents_hub.act(
            "outbound.create", name=f"py-{name}", agentCardUrl=f"{agents_hub.url}/a2a/{name}/agent-card.json"
        )
    tools = {name.split("__")[1]: tool for name, tool in Hub(home=agents_hub.home).tools().items()}
    assert tools["py-shout"](prompt="hi") == "HI"
    question = tools["py-greeter"](prompt="hi")
    assert question.state == "TASK_STATE_INPUT_REQUIRED"
    assert tools["py-greeter"](prompt="Ada", taskId=question.task_id) == "Hello, Ada"
    with pytest.raises(errors.Unauthorized):
        Hub(agents_hub.url).tools()


@given(texts)
def test_no_text_passes_for_a_header(text):
    message = Received.of(stored(text), AttachmentFolder())
    (line,) = message.envelope().splitlines()
    assert (json.loads(line)["text"], json.loads(line)["from"]) == (text, "bob")
    printed = shown(message.wire)
    assert all(line.startswith("    ") for line in printed.splitlines()[1:])
    assert not set(printed) & set("\x1b\r\x07\x9b")


names = st.text("aA.é -1", min_size=1, max_size=4).filter(lambda name: name not in (".", ".."))


@given(st.dictionaries(names, st.binary(max_size=20), min_size=1, max_size=8))
def test_any_attachments_come_out_as_they_went_in(files):
    folder = AttachmentFolder()
    written = folder.store(stored(files=[File(*file) for file in files.items()]))
    assert {file.name: file.content for file in written} == files
    assert len({file.path.parent for file in written}) == 1
    folder.close()


def test_the_temporary_folder_drops_its_oldest_messages(monkeypatch):
    monkeypatch.setattr(attachments, "MAX_TEMPORARY_BYTES", 250_000)
    folder = AttachmentFolder()
    paths = [folder.store(stored(files=[File("a", bytes(100_000))], sequence=n))[0].path for n in (1, 2, 3)]
    assert [path.exists() for path in paths] == [False, True, True]
    folder.close()


def test_activity_fades_with_time_and_ends_with_a_word_or_a_failure():
    activity = Activity()

    def states(now):
        return list(activity.states("me", ["bob"], now).values())

    assert states(0) == ["idle", "idle"]
    activity.sent(["bob"], 0)
    assert (states(29), states(31)) == (["conversing"] * 2, ["idle"] * 2)
    activity.delivered([mesh.Delivery("m", "bob", "delivered")], 1)
    activity.sweep(100)
    assert (states(180), states(182)) == (["idle", "working"], ["idle", "idle"])
    activity.delivered([mesh.Delivery("m", "bob", "failed")], 100)
    assert states(101) == ["idle", "idle"]
    activity.delivered([mesh.Delivery("m", "bob", "delivered")], 200)
    activity.received([mesh.Incoming(stored())], 201)
    assert states(202) == ["conversing"] * 2
