"""Pages that list only some things, or list what has changed under them, read as plain HTML."""

import re

import pytest

from meshgate import Hub
from tests.support.hubs import RunningHub, until

AGENTS = """
from meshgate import Artifact, agent

@agent
def many(turn):
    for number in range(25):
        yield Artifact(f"part {number}", f"Output {number}.")

@agent
def woven(turn):
    for number in range(3):
        yield Artifact("left", f"L{number} ")
        yield f"M{number} "
        yield Artifact("right", f"R{number} ")

@agent(durable=True)
def patient(turn):
    turn.progress("Left early.")
    turn.sleep(3600)

@agent(durable=True)
def payer(turn):
    return turn.step(pay)

def pay():
    return "Paid."
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("hub"), AGENTS) as running:
        yield running
        assert "A request failed" not in running.log


def page(hub, path, language="en"):
    answer = hub.http.get(f"{hub.url}/panel/{path}", headers=hub.admin | {"Accept-Language": language})
    assert answer.ok
    return answer.text


def show_all(hub, html, count):
    """Follows the link beside the note that `count` more are not shown."""
    [link] = re.findall(rf'"rest">{count} more are not shown. <a href="([^"]+)">Show all', html)
    whole = page(hub, link.replace("&amp;", "&"))
    assert "not shown" not in whole
    return whole


def texts(html):
    return re.findall(r'<p class="text">(.*?)</p>', html)


def post(hub, project, **fields):
    body = {"project": project, "from": "curl"} | fields
    assert hub.http.post(f"{hub.url}/v1/messages", json=body, headers=hub.admin).ok


@pytest.mark.parametrize("path", ["task?id=", "console?id=many&task="])
def test_25_artifacts_show_as_20_and_a_way_to_all(hub, path):
    html, every = page(hub, path + hub.send("many")["id"]), [f"Output {number}." for number in range(25)]
    assert [text for text in texts(html) if text != "hi"] == every[:20]
    assert [text for text in texts(show_all(hub, html, 5)) if text != "hi"] == every


def test_23_mailboxes_show_as_20_and_a_way_to_all(hub, project):
    names = [f"away{number:02}" for number in range(23)]
    with Hub(hub.url, hub.token) as client:
        for name in names:
            client.join(project, name).close()
        until(lambda: not client.roster(project).peers)
    for name in names:
        post(hub, project, to=name, text="Later.", queue=True)
    html, mailboxes = page(hub, f"mesh?project={project}"), re.compile(r'data-key="mail (\w+)"').findall
    assert mailboxes(html) == names[:20]
    assert "23 messages that wait" in html
    assert mailboxes(show_all(hub, html, 3)) == names


def test_the_console_keeps_interleaved_artifacts_apart(hub):
    html = page(hub, f"console?id=woven&task={hub.send('woven')['id']}")
    assert texts(html) == ["L0 L1 L2 ", "M0 M1 M2 ", "R0 R1 R2 "]
    assert re.search(r"<small>left</small>.*L0.*M0.*<small>right</small>.*R0", html, re.DOTALL)


def test_history_tells_only_of_what_a_prune_has_left(hub, project):
    def history(query=""):
        return page(hub, f"mesh?project={project}{query}").partition('id="history"')[2].split("</section>")[0]

    for number in range(35):
        post(hub, project, text=f"Old {number}.")
    assert "#6\N{EN DASH}35" in history() and 'id="older"' in history()
    answer = hub.act("data.prune", olderThanMs=0)
    while "resume" in answer:
        answer = hub.act("data.prune", resume=answer["resume"])
    assert re.sub(r"<[^>]*>|\s", "", history()).startswith(">HistoryNomessages")
    assert 'id="older"' not in history()
    assert texts(history(f"&before={project}:6")) == []

    post(hub, project, text="New.")
    assert texts(history()) == ["New."]
    assert "#36\N{EN DASH}36" in history() and 'id="older"' not in history()


def test_the_hub_s_statuses_are_translated_and_an_agent_s_are_not(hub):
    task = hub.send("patient", wait=False)["id"]
    until(lambda: "Sleeping until" in page(hub, f"task?id={task}"))
    html = page(hub, f"task?id={task}", "zh-CN")
    assert len(re.findall(r'<p class="text[^"]*">休眠至 \d', html)) == 2  # the status, and the timeline
    assert '<p class="text quiet">Left early.</p>' in html
    assert texts(page(hub, f"console?id=patient&task={task}", "zh-CN"))[0].startswith("休眠至")


def test_an_output_stands_after_the_step_that_it_came_from(hub):
    html = page(hub, f"task?id={hub.send('payer')['id']}").partition('id="timeline"')[2]
    kinds = re.findall(r'class="state (\w+)"', html)
    assert kinds == ["submitted", "working", "step", "output", "completed"]
