import json
import os
import signal
import subprocess

import pytest

from tests.remote.fake import CARD, DONE, WORKING, chunk, silence, stream
from tests.support.hubs import MESHGATE, RunningHub, until
from tests.support.peers import COUNT, PEERS

SEND = "SendStreamingMessage"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("hub"), PEERS / "agent.py") as hub:
        yield hub


def test_by_id_and_by_url(hub):
    assert hub.cli("call", "peer", "count").stdout == f"{COUNT}\n"
    assert hub.cli("call", f"{hub.url}/a2a/peer{CARD}", "-", input="héllo\n").stdout == "héllo\n"


def test_by_id_where_the_card_advertises_another_address(start_hub, fake):
    hub = start_hub(PEERS / "agent.py", base_url=fake.url)
    hub.act("inbound.setAuth", id="peer", token="a-token-of-some-length")
    assert hub.cli("call", "peer", "hi").stdout == "hi\n"
    assert not fake.seen


def test_a_question_says_how_to_answer_it(hub):
    asked = hub.cli("call", "peer", "ask")
    assert (asked.returncode, asked.stdout) == (0, "Which?\n")
    command = asked.stderr.partition("Answer with: meshgate ")[2].replace("TEXT", "blue")
    assert hub.cli(*command.split()).stdout == "blue\n"


def test_data_needs_no_text(hub, fake):
    fake.on(SEND, stream(WORKING, chunk("ok"), DONE))
    assert hub.cli("call", fake.url, "--data", "0").stdout == "ok\n"
    assert fake.seen[SEND][0].params["message"]["parts"] == [{"data": 0}]


def test_files_and_data(hub, tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    done = hub.cli(
        "call", "peer", "hi", "--file", tmp_path / "a.txt", "--data", '{"a": 1}', "--save", tmp_path
    )
    assert done.stdout == 'hi\n{"a": 1}\n'
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a.txt": "mine",
        "2-a.txt": "mine",
    }


def test_json_reports_a_failure_too(hub):
    done = hub.cli("call", "peer", "fail", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["state"], report["statusText"]) == (
        1,
        "TASK_STATE_FAILED",
        "out of paper",
    )


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["peer", "fail"], "out of paper"),
        (["pear", "hi"], "serves no inbound 'pear'"),
        (["127.0.0.1:1", "hi"], "starts with http://"),
        (["peer", "hi", "--data", "{"], "not valid JSON"),
        (["peer", "hi", "--skill", "fly"], "fly"),
        (["peer", "hi", "--task", "none"], "TASK_NOT_FOUND"),
        (["peer", "hang", "--timeout", "1"], "timeout"),
        (["peer", "hi", "--timeout", "nan"], "timeout"),
    ],
)
def test_a_failure_is_a_sentence(hub, arguments, says):
    done = hub.cli("call", *arguments)
    assert done.returncode != 0
    assert says in done.stderr
    assert "Traceback" not in done.stderr


def test_a_stranger_gets_only_its_own_token(hub, fake):
    fake.on(SEND, stream(WORKING, DONE))
    hub.cli("call", fake.url, "hi")
    hub.cli("call", fake.url, "hi", env=hub.env | {"MESHGATE_TOKEN": "the-hubs"})
    hub.cli("call", fake.url, "hi", env=hub.env | {"MESHGATE_REMOTE_TOKEN": "its-own"})
    assert [seen.headers["Authorization"] for seen in fake.seen[SEND]] == [None, None, "Bearer its-own"]


def test_an_answer_steers_no_terminal_and_picks_no_path(hub, fake, tmp_path):
    file = chunk("", artifact="file")
    file["artifactUpdate"]["artifact"]["parts"] = [{"raw": "AP8=", "filename": "../out"}]
    fake.on(SEND, stream(WORKING, chunk("\x1b[2Ja\r"), chunk("\nb"), file, DONE))
    assert hub.cli("call", fake.url, "hi", "--save", tmp_path / "in").stdout == "\\x1b[2Ja\nb\n"
    assert (os.listdir(tmp_path), os.listdir(tmp_path / "in")) == (["in"], ["out"])


def test_text_shows_as_it_comes_and_ctrl_c_cancels(hub, fake):
    fake.on(SEND, stream(WORKING, chunk("a"), then=silence))
    with subprocess.Popen(
        [*MESHGATE, "call", fake.url, "hi"], env=hub.env, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.read(1) == b"a"
        process.send_signal(signal.SIGINT)
        assert process.wait(30) != 0
    assert until(lambda: fake.seen["CancelTask"])
