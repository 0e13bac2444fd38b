"""`meshgate export` and `meshgate apply`."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed

from meshgate.control.setup.reading import WrongEntry, line_of, read
from tests.access.common import AGENTS
from tests.access.test_tokens import join
from tests.gateway import caller as calling
from tests.gateway.caller import Caller, attempt, publish
from tests.support.hubs import RunningHub, free_port, until


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("setup"), AGENTS, env={"REMOTE_KEY": "s3cret-env"}) as running:
        yield running


def exported(hub):
    return calling.read(hub, "setup")["text"]


def apply(hub, text, **fields):
    return hub.act("setup.apply", text=text, **fields)


def test_a_hubs_set_up_moves_to_a_new_hub_without_its_secrets(start_hub, tmp_path):
    first, second = start_hub(AGENTS), start_hub(AGENTS)
    project = first.create_project()
    own = publish(
        first,
        "who",
        name='Büro "1"',
        description="Two\nlines \\ é",
        token="s3cret-1",
        allow=["group:a"],
        default=True,
    )
    oauth = {"tokenUrl": f"{first.url}/token", "clientId": "hub", "clientSecret": "s3cret-2"}
    off = {"agentCardUrl": f"{first.url}/a2a/shop", "enabled": False}
    first.act("outbound.create", name="a", headers={"X-Key": "s3cret-3"}, oauth=oauth, **off)
    first.act("outbound.create", name="b", token="s3cret-4", skillOverrides={"a.b": {"name": "C"}}, **off)
    first.act("outbound.create", name="open", agentCardUrl=f"{first.url}/a2a/who", project=project)
    grants = {"inbounds": [own.id, "who"], "projects": [project], "member": "dana", "groups": ["a"], "rpm": 9}
    token = first.act("token.create", name="dana", expiresInMs=10**9, **grants)["token"]

    (file := tmp_path / "hub.toml").write_text(text := first.cli("export").stdout)
    assert "s3cret" not in text and token not in text and not re.search("[0-9a-f]{64}", text)
    assert apply(first, text)["message"] == "Nothing to change."
    before = exported(second)
    assert "Would make" in second.cli("apply", file, "--dry-run").stdout
    assert exported(second) == before

    file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    said = second.cli("apply", file).stdout
    assert exported(second) == text
    assert all(words in said for words in (f"+ inbound {own.id}", "is closed until", "header X-Key", "OAuth"))
    assert Caller(second, own.id).request("ListTasks").status_code == 401
    assert Caller(second, "who", token=re.search(r"mg_\S+", said)[0]).send()
    until(
        lambda: (
            [
                tool["name"]
                for tool in second.http.get(f"{second.url}/v1/tools", headers=second.admin).json()["tools"]
            ]
            == ["a2a__open__chat"]
        )
    )
    assert apply(second, text)["changes"] == []


def test_a_change_keeps_secrets_and_tasks_and_what_is_left_out_stays(hub):
    inbound = publish(hub, "who", token="own", public=True, trace=True)
    holder = inbound.other(token=hub.act("token.create", name="kept", inbounds=[inbound.id])["token"])
    holder.send()
    token = f'[[TOKENS]]\nName = "kept"\ninbounds = ["{inbound.id}"]\nrpm = 99'
    answer = apply(hub, f'[[inbounds]]\nid = "{inbound.id}"\ntrace = true\n{token}')
    assert [(one["id"], one["keys"]) for one in answer["changes"]] == [
        (inbound.id, ["public"]),
        ("kept", ["rpm"]),
    ]
    assert {"kind": "inbound", "id": "shop"} in answer["leftOut"] and Caller(hub, "shop").card()
    assert calling.read(hub, "audit", serverId=inbound.id, kind="inbound.update")[0]["detail"] == "public"
    assert "empty" in attempt(hub, "setup.apply", text="\r\n").json()["message"]
    assert (answer["tokens"], holder.list()["totalSize"]) == ({}, 1)
    assert [inbound.other(token=one).request("ListTasks").status_code for one in ("own", None)] == [200, 401]


def test_a_token_that_loses_a_project_loses_its_socket(hub, project):
    socket, _ = join(
        hub, project, "leaver", hub.act("token.create", name="leaver", projects=[project])["token"]
    )
    apply(hub, '[[tokens]]\nname = "leaver"\nprojects = ["main"]')
    with socket, pytest.raises(ConnectionClosed):
        socket.recv(20)


def test_two_inbounds_can_change_places(hub):
    entry = '[[inbounds]]\nid = "{0}"\npreset = "who"\npath = "/{1}"\n'
    apply(hub, entry.format("one", "left") + entry.format("two", "right"))
    apply(hub, entry.format("one", "right") + entry.format("two", "left"))
    assert hub.http.get(f"{hub.url}/left/agent-card.json").json()["name"] == "two"


def test_an_outbound_that_moves_does_not_take_its_token_along(hub):
    entry = '[[outbounds]]\nid = "far"\nenabled = false\ncard_url = "http://127.0.0.1:{}/a"\ntoken_env = "{}"'
    apply(hub, entry.format(free_port(), "REMOTE_KEY"))
    refusal = attempt(hub, "setup.apply", text=entry.format(free_port(), "REMOTE_KEY")).json()
    assert refusal["message"].startswith("Line 5: token_env:")
    hub.act("outbound.setAuth", id="far", token="stored")
    [needed] = apply(hub, entry.format(free_port(), "A2A_OUTBOUND_FAR"))["needed"]
    assert "A2A_OUTBOUND_FAR is not set" in needed


GOOD = '# A comment\n[[projects]]\nname = "new"\ndescription = """\n[[inbounds]]\n"""\n\n'  # seven lines
WRONG = [
    ("[[inbounds]\n", 1, "not valid TOML"),
    ('[[inbounds]]\nid = "a', 2, "not valid TOML"),
    ('[[inbound]]\nid = "a"', 1, "Did you mean 'inbounds'"),
    ('[inbounds]\nid = "a"', 1, "double brackets"),
    ('[[inbounds]]\nid = "who"\n[[inbounds]]\nid = "who"', 3, "twice"),
    ('[[inbounds]]\nid = "who"\npublik = true', 3, "Did you mean 'public'"),
    ('[[inbounds]]\nid = "who"\npublic = "no"', 3, "public: Expected `bool`"),
    ('[[inbounds]]\nid = "who"\ntoken = "s3cret"', 3, "No secret"),
    ('[[inbounds]]\nid = "a b"', 2, "id: use up to 64"),
    ("[[inbounds]]\npublic = true", 1, "id: is required"),
    ('[[inbounds]]\nid = "a"\npreset = "nobody"', 3, "no worker has offered"),
    ('[[inbounds]]\nid = "who"\n\nPath = "/v1/x"', 4, "path: /v1/x would shadow"),
    ('[[inbounds]]\nid = "who"\nallow = [\n  "*",\n  "ada",\n]', 3, "user:<sub>"),
    ('[[inbounds]]\nid = "who"\ndefault = true\n[[inbounds]]\nid = "shop"\ndefault = true', 6, "only one"),
    ('[[outbounds]]\nid = "a"\ncard_url = "ftp://a"', 3, "card_url: give an http"),
    ('[[outbounds]]\nid = "a"\ncard_url = "http://127.0.0.1:1"\nheaders = ["a b"]', 4, "headers:"),
    ('[[outbounds]]\nid = "a"\ncard_url = "http://127.0.0.1:1"\nverify_card = "x"', 4, "no public key"),
    (
        '[[outbounds]]\nid = "a"\ncard_url = "http://127.0.0.1:1"\noauth.client_secret = "s3cret"',
        4,
        "client_secret",
    ),
    (
        '[[tokens]]\nname = "t"\ntools = true\n[[tokens]]\nname = "u"\ninbounds = ["whoo"]',
        6,
        "Did you mean 'who'",
    ),
    (f'[[outbounds]]\nid = "a"\ncard_url = "http://127.0.0.1:1"\nextensions = {["x"] * 33}', 4, "<= 32"),
    ('[[tokens]]\nname = "t"', 1, "Give the token a use"),
    ('[[tokens]]\nname = "t"\ntools = true\nrpm = 1_000_001', 4, "rpm: Expected `int` <= 1000000"),
    ('[[tokens]]\nname = "t"\ntools = true\nmember = "m"', 4, "no key 'member'"),
    ('[[tokens]]\nname = "t"\ntools = true\nexpires = 2030-01-01T00:00:00', 4, "timezone"),
]


@pytest.mark.parametrize(("text", "line", "says"), WRONG, ids=[says for _, _, says in WRONG])
def test_a_wrong_file_names_the_line_and_changes_nothing(hub, text, line, says):
    before = exported(hub)
    for ending in ("\n", "\r\n"):
        answer = attempt(hub, "setup.apply", text=(GOOD + text).replace("\n", ending))
        message = answer.json()["message"]
        assert answer.status_code == 400 and re.match(rf"Line {line + 7}\b", message), message
        assert says in message and "s3cret" not in message
    assert exported(hub) == before


def test_the_command_names_the_file_and_the_line_of_a_byte_that_is_not_utf_8(hub, tmp_path):
    (file := tmp_path / "hub.toml").write_bytes('[[projects]]\nname = "a"\n# Büro'.encode("latin-1"))
    done = hub.cli("apply", file)
    assert (done.returncode, f"{file}: Line 3 is not UTF-8" in done.stderr) == (1, True)


fillers = st.lists(st.sampled_from(["", "# wrong = 1", "  "]), max_size=2)
words = st.sampled_from(['"a"', '"""\nwrong = 1\n[[projects]]\n"""', json.dumps("\u2028")])


@given(st.lists(st.tuples(fillers, words), min_size=1, max_size=6), st.data())
def test_the_line_of_a_fault_is_found_wherever_it_is(entries, data):
    faulty, lines = data.draw(st.integers(0, len(entries) - 1)), []
    for number, (filler, value) in enumerate(entries):
        lines += ["[[projects]]", f'name = "p{number}"', *f"description = {value}".split("\n"), *filler]
        lines += ["wrong = [", "2]"] * (number == faulty)
    text = "\n".join(lines)
    with pytest.raises(WrongEntry) as caught:
        read(text)
    assert line_of(text, caught.value.place) == lines.index("wrong = [") + 1
