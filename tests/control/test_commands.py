import json
import os
import pty
import re
import select
import shlex
import subprocess
import sys
import termios

import pytest
import requests

from meshgate import Hub, MeshgateError
from meshgate.cli.slash import Slash
from meshgate.errors import BadRequest, Conflict, NotFound
from tests.control.common import AGENTS, by_id, get, hanging, reaches, text, value
from tests.support.hubs import MESHGATE, clean_env, need


def status_with(hub, inbound, token):
    body = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return requests.post(f"{hub.url}/a2a/{inbound}", json=body, headers=headers).status_code


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("presets", r"echo \(default\) +1 +main +Says it back\."),
        ("workers", r"connected .* echo 0/32"),
        ("inbound list", r"echo +echo +default +trusted callers +http"),
        ("outbound list", "No outbounds yet"),
        ("tasks", r"echo +127.0.0.1 +completed +listed"),
        ("sessions", r"echo +trusted +idle +1 +0"),
        ("callers", r"127\.0\.0\.1 +127\.0\.0\.1"),
        ("audit", r"inbound\.request +echo +127\.0\.0\.1 +SendMessage"),
        ("token list", "No tokens yet"),
    ],
)
def test_a_list_is_a_table_or_a_json_array(hub, words, shown):
    hub.send("echo", "listed")
    assert re.search(shown, text(hub, *words.split()))
    assert isinstance(value(hub, *words.split()), list)


def test_status_and_metrics(hub):
    assert f"at {hub.url}" in text(hub, "status")
    assert value(hub, "status").keys() == get(hub).keys()
    hub.send("crash")
    assert re.search(r"crash +1 +1 +0 +1 ", text(hub, "metrics"))


def test_status_loads_nothing_of_the_server(hub):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "meshgate", "status"], env=hub.env, capture_output=True
    )
    loaded = set(re.findall(r"\| +(\w+)", done.stderr.decode()))
    assert done.returncode == 0 and "requests" in loaded
    assert not loaded & {"flask", "gevent", "peewee", "gunicorn", "prometheus_client"}


def test_an_inbound_from_creation_to_removal(hub):
    made = value(hub, "inbound", "create", "Front desk", "echo", "Greets", "visitors", "--trace")["id"]
    card = json.loads(text(hub, "inbound", "card", made))
    assert (card["name"], card["description"]) == ("Front desk", "Greets visitors")
    assert text(hub, "inbound", "test", made, "hello").startswith("hello\nTask ")
    text(hub, "inbound", "update", made, "--path", "/desk", "--version", "2", "--public", "--default")
    row = by_id(get(hub, "inbounds"), made)
    assert (row["endpointPath"], row["version"], row["description"]) == ("/desk", "2", "Greets visitors")
    assert row["public"] and row["trace"] and row["default"]
    with pytest.raises(Conflict, match=r"--path: .* would shadow /metrics"):
        text(hub, "inbound", "update", made, "--path", "/metrics")
    for verb, status in (("disable", 404), ("enable", 200), ("remove", 404)):
        text(hub, "inbound", verb, made)
        assert requests.get(row["cardUrl"]).status_code == status
    with pytest.raises(MeshgateError, match="did not succeed"):
        text(hub, "inbound", "test", "crash", "go")


def test_a_token_comes_from_standard_input_or_the_hubs_environment(hub):
    made = value(hub, "inbound", "create", "Locked", "--token", "-", input="\ufefffirst\r\n")["id"]
    assert (status_with(hub, made, "first"), status_with(hub, made, None)) == (200, 401)
    with pytest.raises(BadRequest, match="empty"):
        text(hub, "inbound", "set-token", made, input="\n")
    assert status_with(hub, made, None) == 401
    text(hub, "inbound", "set-token", made, input="second")
    assert (status_with(hub, made, "first"), status_with(hub, made, "second")) == (401, 200)
    text(hub, "inbound", "update", made, "--token-env", "FROM_ENVIRONMENT")
    assert status_with(hub, made, "secret-of-env") == 200
    text(hub, "inbound", "clear-token", made)
    assert status_with(hub, made, None) == 200


def test_a_terminal_is_asked_for_the_token_without_echo(hub):
    made = hub.act("inbound.create", name="Asked")["id"]
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*MESHGATE, "inbound", "set-token", made],
        env=hub.env,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    ) as command:
        seen = b""
        while termios.tcgetattr(ours)[3] & termios.ECHO or b"Token" not in seen:
            seen += os.read(ours, 1000) if select.select([ours], [], [], 0.02)[0] else b""
        os.write(ours, b"typed-secret\n")
        while b"Set the token" not in seen:
            seen += os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)
    assert command.returncode == 0 and b"typed-secret" not in seen
    assert status_with(hub, made, "typed-secret") == 200


def test_an_outbound_from_discovery_to_removal(hub):
    url = f"{hub.url}/a2a/echo/agent-card.json"
    assert re.search(rf"Endpoint +{hub.url}/a2a/echo\n", text(hub, "outbound", "discover", url))
    made = value(hub, "outbound", "create", url)["id"]
    tools = Hub(hub.url, hub.token).tools
    assert "a2a__echo__chat" in text(hub, "outbound", "get", made)
    assert tools()["a2a__echo__chat"](prompt="hi") == "hi"
    text(hub, "outbound", "skill", made, "chat", "--description", "Parrots.")
    text(hub, "outbound", "skill", made, "chat", "--name", "Parrot")
    assert re.fullmatch(r"Parrot, .* Parrots\.", tools()["a2a__echo__chat"].description)
    text(hub, "outbound", "skill", made, "chat", "--disable", "--name", "", "--description", "")
    assert not tools() and value(hub, "outbound", "get", made)["skillOverrides"] == {}
    text(hub, "outbound", "skill", made, "chat", "--enable")
    with pytest.raises(NotFound, match="Did you mean 'chat'"):
        text(hub, "outbound", "skill", made, "chatt", "--disable")
    for verb, state in (("disable", "disconnected"), ("enable", "connected"), ("refresh", "connected")):
        text(hub, "outbound", verb, made)
        assert by_id(value(hub, "outbound", "list"), made)["state"] == state
    with pytest.raises(MeshgateError, match="stored, but not connected"):
        text(hub, "outbound", "update", made, "--url", f"{hub.url}/a2a/none/agent-card.json")
    assert re.search(r"failed .*404", text(hub, "outbound", "list"))
    text(hub, "outbound", "remove", made)
    assert get(hub, "outbounds") == []


@pytest.mark.parametrize(
    "words",
    [
        "task cancel {id}",
        "session cancel {contextId}",
        "session close {contextId} --inbound hang",
        "caller close 127.0.0.1",
    ],
)
def test_each_way_to_cancel(hub, words):
    task = hanging(hub)
    assert [row["taskId"] for row in value(hub, "tasks", "--state", "working")] == [task["id"]]
    text(hub, *words.format_map(task).split())
    assert reaches(hub, task["id"], "CANCELED")["error"]["code"] == "canceled"


def test_a_task_and_its_conversation_stay_text(hub):
    task = hub.send("echo", "a\x1b[2J\nState    forged")
    for words in (["task", "get", task["id"]], ["session", "get", task["contextId"]], ["tasks"]):
        shown = text(hub, *words)
        assert r"a\x1b[2J" in shown and "\x1b" not in shown and "\nState    forged" not in shown
    assert "ValueError: only for the operator" in text(hub, "task", "get", hub.send("crash")["id"])
    assert "x\n" + " " * 9 + "[file a.bin]" in text(hub, "task", "get", hub.send("chunks", "3")["id"])
    assert text(hub, "tasks", "--limit", 1).endswith("For more, add --offset 1.\n")


def test_a_token_is_printed_alone_and_works_until_revoked(hub):
    made = hub.act("inbound.create", name="Guarded", token="own")["id"]
    token = text(hub, "token", "create", "ci", "--inbound", made, "--metrics").strip()
    assert status_with(hub, made, token) == 200
    assert re.search(rf"ci .* inbound {made}, metrics", text(hub, "token", "list"))
    text(hub, "token", "revoke", "ci")
    assert status_with(hub, made, token) == 401


def test_the_panel_link_signs_in(hub):
    link = text(hub, "panel").strip()
    assert hub.token not in link
    assert requests.get(link, allow_redirects=False).cookies
    assert not requests.get(link + "0", allow_redirects=False).cookies


def test_slash_lines(hub):
    with Slash(Hub(hub.url, hub.token)) as slash:
        assert "Created the inbound lines-" in slash("/a2a inbound create lines echo From a chat")
        assert "trusted callers" in slash("/a2a status")
        assert "cannot ask for a token" in slash("/a2a inbound set-token echo")


@pytest.mark.parametrize(
    ("words", "environment", "said"),
    [
        (["status", "--home", "/nowhere"], {}, "No hub is running in /nowhere"),
        (["panel"], {"MESHGATE_TOKEN": "wrong"}, "admin.token"),
        (["inbound", "enable", "ecko"], {}, "Did you mean 'echo'?"),
        (["tasks", "--state", "done"], {}, "give one of auth-required, canceled"),
        (["inbound", "create", "caf\udce9"], {}, "UTF-8"),
        (["task", "get", "caf\udce9"], {}, "UTF-8"),
        (["outbound", "create", "nowhere"], {}, "give an http or https URL"),
        (["token", "create", "idle"], {}, "Give the token a use"),
    ],
)
def test_a_failure_is_a_sentence(hub, words, environment, said):
    done = hub.cli(*words, env=hub.env | environment)
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr and done.stderr.count("\n") == 1


def test_bash_completes_commands_and_ids(hub, tmp_path):
    program = tmp_path / "meshgate"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(MESHGATE)} "$@"\n')
    program.chmod(0o755)
    script = """
        eval "$(meshgate completion bash)"
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMPREPLY=()
                _meshgate_completion meshgate; echo "${COMPREPLY[*]}"; }
        try meshgate outb; try meshgate inbound set; try meshgate inbound set-token cr
        try meshgate inbound enable --home /nowhere cr
    """
    environment = clean_env(MESHGATE_HOME=str(hub.home), PATH=f"{tmp_path}:{os.environ['PATH']}")
    done = subprocess.run([need("bash"), "-c", script], env=environment, capture_output=True, text=True)
    assert (done.stdout.split("\n"), done.stderr) == (["outbound", "set-token", "crash", "", ""], "")


def test_a_name_stands_for_an_id_while_no_other_has_it(start_hub):
    hub = start_hub(AGENTS)
    made = value(hub, "inbound", "create", "desk", "echo")["id"]
    assert text(hub, "call", "desk", "hi") == "hi\n"
    assert [one["serverId"] for one in value(hub, "tasks", "--inbound", "desk")] == [made]
    text(hub, "token", "create", "ci", "--inbound", "desk", "--inbound", "echo")
    assert set(value(hub, "token", "list")[0]["inbounds"]) == {made, "echo"}
    remote = value(hub, "outbound", "create", f"{hub.url}/a2a/echo", "far")["id"]
    assert value(hub, "outbound", "refresh", "far")["id"] == remote
    assert value(hub, "inbound", "disable", "desk")["id"] == made

    text(hub, "inbound", "create", "desk", "echo")
    with pytest.raises(BadRequest, match=f"Several have the name 'desk'. Give the id of one: {made}, desk-"):
        text(hub, "inbound", "remove", "desk")
    text(hub, "inbound", "create", "echo", "ask")
    assert value(hub, "inbound", "disable", "echo")["id"] == "echo"
