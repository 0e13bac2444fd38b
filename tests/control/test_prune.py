import os
import re
import subprocess
import time
from collections import Counter, defaultdict

import pytest

from meshgate import Hub
from meshgate.storage.backends import lines
from tests.control.common import AGENTS, get, invoke, value
from tests.remote.fake import Fake, http
from tests.support.hubs import message, until
from tests.support.protocol3 import Socket

NOTHING = {"tasks": 0, "messages": 0, "actions": 0}


def tables(hub):
    """Everything that is stored, once it is seen to be consistent."""
    found = defaultdict(list)
    backup = hub.http.get(f"{hub.url}/a2a/api/backup", headers=hub.admin).content
    for change in lines.Dump(backup.splitlines(), ""):
        found[change.table] += change.put
    tasks = {task.id: task for task in found["task"]}
    assert Counter(event.task for event in found["event"]) == {task.id: task.seq for task in tasks.values()}
    assert {row.task for name in ("saved", "hook", "repeat") for row in found[name]} <= tasks.keys()
    assert Counter(task.session for task in tasks.values()) == {one.id: one.tasks for one in found["session"]}
    settled = Counter((task.inbound, task.owner, task.state) for task in tasks.values() if not task.active)
    assert settled == Counter({(one.inbound, one.owner, one.state): one.count for one in found["tally"]})
    deliveries = {(row.project, row.first + n) for row in found["delivery"] for n in range(len(row.ids))}
    messages, ids, mail, exchanges = (
        {(row.project, row.sequence) for row in found[name]}
        for name in ("message", "message_id", "mail", "exchange")
    )
    assert messages == ids == deliveries >= mail | exchanges
    return found


def prune_all(hub):
    time.sleep(0.002)  # messages are dated to the millisecond
    return value(hub, "prune", "--older-than", "0s")


def test_what_is_finished_goes_and_the_rest_carries_on(start_hub, new_storage):
    hub = start_hub(AGENTS, storage=new_storage())
    mesh, project = Hub(hub.url), hub.create_project()
    for number in range(120):  # more than one write takes
        hub.send("echo", contextId=f"c{number % 7}")
    hub.send("crash")
    hub.send("ask", taskId=hub.send("ask", contextId="shared")["id"])
    asked = hub.send("ask", "a", contextId="shared")
    mesh.join(project, "away").close()
    with mesh.join(project, "alice") as alice:
        for _ in range(120):
            alice.broadcast("old")
    with mesh.join(project, "alice") as alice, mesh.join("main", "bob") as bob, Socket(hub) as deaf:
        deaf.hello(project, "deaf")
        waiting = [alice.send("away", "mail", queue=True).ref, alice.send("deaf", "pending").ref]
        bob.send("ask", "b")
        question = bob.receive()
        until(lambda: mesh.outcomes(question.ref) == {"bob": "delivered"})
        bob.send("hang", "go")
        running = until(lambda: get(hub, taskState="working")["tasks"])[0]["taskId"]

        assert value(hub, "prune", "--older-than", "1h") == NOTHING
        assert value(hub, "prune", "--older-than", "0s", "--dry-run")["tasks"] == 122
        assert get(hub)["taskTotal"] == 125
        removed = prune_all(hub)
        assert (removed["tasks"], removed["messages"]) == (122, 120)
        assert len(tables(hub)["task"]) == get(hub)["taskTotal"] == 3
        assert [one.ref for one in alice.history()] == waiting

        assert alice.broadcast("new").ref == f"{project}:123"
        with mesh.join(project, "away") as away:
            assert away.receive().text == "mail"
        assert hub.send("ask", "!", taskId=asked["id"])["artifacts"][0]["parts"] == [{"text": "a!"}]
        bob.reply(question, "!")
        assert bob.receive().text == "b!"
        hub.act("task.cancel", id=running)
        assert bob.receive().state == "TASK_STATE_CANCELED"
    until(lambda: prune_all(hub) and not tables(hub)["message"])
    hub.kill()
    assert (get(hub.start())["taskTotal"], get(hub)["sessions"]) == (0, [])
    assert not any(tables(hub)[name] for name in ("task", "event", "saved", "repeat", "exchange"))


def test_a_task_stays_until_its_webhook_has_been_told(hub):
    with Fake() as receiver:
        receiver.on("/hook", http(503))
        hook = {"taskPushNotificationConfig": {"url": f"{receiver.url}/hook"}}
        task = hub.rpc("echo", "SendMessage", {"message": message(), "configuration": hook})["result"]["task"]
        prune_all(hub)
        get(hub, "task", id=task["id"])
        receiver.on("/hook", http(200))
        until(lambda: prune_all(hub)["tasks"], 60)
    get(hub, "task", 404, id=task["id"])
    assert not tables(hub)["hook"]


def test_only_what_is_older_goes_and_a_prune_can_resume(hub):
    def work():
        with Hub(hub.url).join(project, "alice") as alice:
            return hub.send("echo")["id"], alice.broadcast("hi").ref

    project = hub.create_project()
    old = work()
    time.sleep(0.002)
    moment = time.time_ns() // 1000
    new = work()
    assert hub.act("data.prune", olderThanMs=0, resume={"before": moment, "stage": 3})["counts"]["tasks"] == 0
    assert [one.message_ref for one in Hub(hub.url).page(project)] == [new[1]]
    assert hub.act("data.prune", olderThanMs=0, resume={"before": moment})["counts"]["tasks"] == 1
    get(hub, "task", 404, id=old[0])
    get(hub, "task", id=new[0])


@pytest.mark.parametrize(
    "words", [[], ["--older-than", "30"], ["--older-than", "-1d"], ["--older-than", "1mo"]]
)
def test_nothing_goes_without_a_clear_age(hub, words):
    result = invoke(hub, "prune", *words)
    assert result.exit_code == 2 and "--older-than" in result.stderr


def test_a_prune_keeps_to_the_cut_off_of_its_dry_run(hub):
    old = hub.send("echo")["id"]
    counted = hub.act("data.prune", olderThanMs=0, dryRun=True)
    new = hub.send("echo")["id"]
    assert hub.act("data.prune", before=counted["before"])["counts"] == counted["counts"]
    get(hub, "task", 404, id=old)
    get(hub, "task", id=new)


def test_backup_restore_and_prune_show_a_progress_bar_on_a_terminal(hub, tmp_path):
    def shown(*words):
        ours, theirs = os.openpty()
        with open(ours, "rb", 0) as screen, open(theirs, "wb") as terminal:
            hub.cli(*words, capture_output=False, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
            terminal.write(b"\nEND\n")
            terminal.flush()
            return b"".join(iter(screen.readline, b"END\r\n")).decode()

    hub.send("echo")
    assert re.search(r"Backing up +\[#+\] +100%", shown("backup", tmp_path / "saved"))
    assert re.search(
        r"Restoring +\[#+\] +100%", shown("restore", tmp_path / "saved", "--home", tmp_path / "new")
    )
    assert re.search(r"Pruning +\[#+\] +100%", shown("prune", "--older-than", "0s"))
