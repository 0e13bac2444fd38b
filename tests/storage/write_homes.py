"""Writes a small store of each kind, and a backup, with every kind of stored thing in it.

Run it once for each storage format, by the last release that writes that format. In that release's checkout:

    PYTHONPATH=. python PATH/TO/THIS/tests/storage/write_homes.py
"""

import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from meshgate import File, Hub
from meshgate.storage.rows import FORMAT
from tests.support.hubs import RunningHub, free_port, message, until
from tests.support.protocol3 import Socket, frame
from tests.support.servers import Postgres

HOMES = Path(__file__).with_name("homes")
CENTURY_MS = 100 * 365 * 86_400_000

AGENTS = """
import os, time
from meshgate import Failed, File, InputRequired, agent

@agent(project="team", skills=["book"])
def clerk(turn):
    if turn.text == "fail":
        raise Failed("No rooms.")
    if turn.text == "remote":
        return str(turn.tools["a2a__self__chat"](prompt="hello"))
    if turn.text == "book":
        turn.state["city"] = "Zürich"
        raise InputRequired("For how many nights?")
    return f"{turn.state.get('city')}: {turn.text}"

@agent
def files(turn):
    yield from ("one ", "two ", '"three" ', "fünf\\n", "six")
    yield {"nul": "\\0", "n": [1, 2.5, None]}
    yield File("bytes.bin", bytes(range(256)))

@agent(concurrency=1, retries=1, timeout=0)
def slow(turn):
    time.sleep(float(os.environ.get("SLOW_SECONDS", 0)))
    return turn.text.upper()
"""


def readings(hub, secrets):
    """All that users can read of what they stored."""

    def get(path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        response = hub.http.get(hub.url + path, headers=headers)
        assert response.ok, response.text
        return json.loads(response.text.replace(hub.url, "HUB"))

    tasks = get("/a2a/clerk/tasks?includeArtifacts=true")
    outbound_fields = ("id", "name", "enabled", "skills", "tokenState", "disabledSkills", "timeoutMs")
    return {
        "tasks": tasks,
        "hooks": [get(f"/a2a/clerk/tasks/{task['id']}/pushNotificationConfigs") for task in tasks["tasks"]],
        "private": get("/a2a/files/tasks?includeArtifacts=true", secrets["client"]),
        "guarded": get("/a2a/files/tasks?includeArtifacts=true", secrets["inbound"]),
        "history": get("/v1/history?project=team&features=auto"),
        "outcomes": [get(f"/v1/outcomes?ref={name}:{n}") for name in ("team", "runs") for n in (1, 2, 3)],
        "mailboxes": get("/v1/peers?project=team")["mailboxes"],
        "projects": hub.http.post(f"{hub.url}/api/projects.list").json()["result"]["projects"],
        "inbounds": get("/a2a/api/inbounds", hub.token),
        "outbounds": [
            {key: one[key] for key in outbound_fields} for one in get("/a2a/api/outbounds", hub.token)
        ],
        "tokens": get("/a2a/api/tokens", hub.token),
    }


def events(hub, inbound, method, params, **headers):
    """A whole stream, as its events' ids and results."""
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    text = hub.http.post(f"{hub.url}/a2a/{inbound}", json=body, headers=headers).text
    found = re.findall(r"^id: (.*)\n(?:event: .*\n)?data: (.*)", text, re.MULTILINE)
    assert found, text
    return [[event_id, json.loads(data)["result"]] for event_id, data in found]


def fill(hub):
    secrets = {"inbound": "an-example-token"}
    hub.act("inbound.setAuth", id="files", token=secrets["inbound"])
    secrets["client"] = hub.act("token.create", name="reports", inbounds=["files"])["token"]
    hub.act("outbound.create", name="self", agentCardUrl=f"{hub.url}/a2a/files", token=secrets["inbound"])
    hub.send("files", headers={"Authorization": f"Bearer {secrets['client']}"})
    for text in ("fail", "remote"):
        hub.send("clerk", text)
    waiting = hub.send("clerk", "book", messageId="booking")
    hook = {"taskId": waiting["id"], "id": "mine", "url": f"http://127.0.0.1:{free_port()}/hook"}
    hub.rpc("clerk", "CreateTaskPushNotificationConfig", hook)
    with Hub(hub.url) as client:
        client.join("team", "bob").close()
        until(lambda: len(client.roster("team").peers) == 1)
        with client.join("team", "alice") as alice:
            alice.ask("clerk", "book")
            alice.send("bob", "für später", files=[File("note.txt", "☃")], queue=True)
    hub.create_project("runs")
    hub.create_project("bridged")
    card_url = f"{hub.url}/a2a/clerk"
    hub.act("outbound.create", name="far", agentCardUrl=card_url, project="bridged")
    with Hub(hub.url) as client, client.join("bridged", "carol") as carol:
        until(lambda: len(client.roster("bridged").peers) == 2)
        assert carol.ask("far", "hello").text == "None: hello"
    with Socket(hub) as ann, Socket(hub) as ben:
        ann.hello("runs", "ann", features=["batch"])
        ben.hello("runs", "ben")
        ann.put([frame("ben", messageId=f"run-{number}") for number in (1, 2, 3)])
        ben.take()
        ben.put({"type": "delivery_failed", "messageId": "run-2", "error": "No time."})
        ben.ws.close()
        assert [ann.get("delivery")["status"] for _ in range(3)] == ["delivered", "failed", "disconnected"]
    return secrets


def write(name, storage):
    """The hub stops with a question open, mail waiting, a task that runs and one that waits for it."""
    target, settings = HOMES / f"{FORMAT}-{name}", {"storage": storage, "mailbox_ttl_ms": CENTURY_MS}
    with (
        tempfile.TemporaryDirectory() as folder,
        RunningHub(folder, AGENTS, env={"SLOW_SECONDS": "600"}, **settings) as hub,
    ):
        secrets = fill(hub)
        token = {"Authorization": f"Bearer {secrets['client']}"}
        stream = events(hub, "files", "SendStreamingMessage", {"message": message()}, **token)
        unfinished = {text: hub.send("slow", text, wait=False)["id"] for text in ("runs", "waits")}
        expected = {"secrets": secrets, "stream": stream, "unfinished": unfinished}
        expected["readings"] = readings(hub, secrets)
        target.mkdir(parents=True)
        (target / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
        if name == "backup":
            hub.cli("backup", target / "backup.jsonl", check=True)
        hub.stop()
        if name == "json":
            shutil.copytree(hub.home / "json", target / "json")
        elif name == "sqlite":
            with closing(sqlite3.connect(shutil.copy(hub.home / "meshgate.sqlite", target))) as database:
                database.execute("VACUUM")
        elif name == "postgres":
            dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", storage], text=True)
            (target / "database.sql").write_text(re.sub(r"(?m)^(--.*|\\(un)?restrict .*|)\n", "", dump))


if __name__ == "__main__":
    write("sqlite", "sqlite")
    write("json", "json")
    write("backup", "sqlite")
    with Postgres() as server:
        write("postgres", server.new_database())
