"""Every example runs."""

import base64
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from meshgate import RemoteAgent, TaskFailed
from tests.agents.models import ModelServer, says
from tests.support.hubs import ROOT, RunningHub, clean_env, until

EXAMPLES = ROOT / "examples"
SERVED = ["hello.py", "countdown.py", "order.py", "program.py", "assistant.py", "purchase.py"]


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def hub(tmp_path_factory, model):
    hub = RunningHub(tmp_path_factory.mktemp("examples"), env={"OPENAI_BASE_URL": model.url})
    hub.settings["agents"] = [str(EXAMPLES / name) for name in SERVED]
    with hub:
        yield hub


@pytest.fixture
def remote(hub):
    return lambda name: RemoteAgent(f"{hub.url}/a2a/{name}")


def test_none_is_left_out():
    assert {path.name for path in EXAMPLES.glob("*.py")} - {"conformance.py"} == set(SERVED)


def test_purchase(hub, remote):
    purchase = remote("purchase")
    assert purchase.send('{"item": "cable", "price": 9.5, "count": 2}').text.startswith("Paid 19.0.")
    with pytest.raises(TaskFailed, match="We do not have 1 of 'boat'"):
        purchase.send('{"item": "boat", "price": 9}')
    env = hub.env | {"MESHGATE_TOKEN": hub.act("token.create", name="finance", answer=True)["token"]}
    task = purchase.send('{"item": "laptop", "price": 1200}', wait=False).task_id
    [question] = until(lambda: hub.http.get(f"{hub.url}/v1/questions", headers=hub.admin).json()["questions"])
    assert hub.cli("answer", question["id"], "yes", env=env).returncode == 0
    until(lambda: purchase.get(task).text.startswith("Paid 1200."))


def test_hello(remote):
    assert remote("shout").send("hi").text == "HI"


def test_countdown(remote):
    assert "".join(remote("countdown").stream("2")) == "2 1 Lift-off!"
    with pytest.raises(TaskFailed, match="whole number"):
        remote("countdown").send("ten")


def test_order(remote):
    order = remote("order")
    task = order.send("tea").task_id
    assert order.send("large", task_id=task).text == "What name shall I put on it?"
    assert order.send("table 4", task_id=task).data == [{"drink": "tea", "size": "large", "name": "table 4"}]


def test_program(remote):
    assert remote("sort").send("b\na\nb").text == "a\nb\n"


def test_assistant(remote, model):
    model.answers.append(says("Fix the typo"))
    assert remote("assistant").send("-teh +the").text == "Fix the typo"
    assert "imperative" in model.requests[0]["messages"][0]["content"]


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=clean_env(), capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_team_writes_a_report(tmp_path):
    printed = python(tmp_path, EXAMPLES / "team/run.py")
    assert "revenue: total 6,892.5, median 757.5, most from west" in printed
    assert printed.count("illustrator -> editor chart.svg") == 2
    _, revenue = re.findall(r'base64,(.*?)"', (tmp_path / "report.html").read_text())
    assert list(ElementTree.fromstring(base64.b64decode(revenue)).itertext())[:2] == ["west", "2,102.5"]
