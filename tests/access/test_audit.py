"""The audit answers who called what, and when, also after a restart."""

import json
import random
import signal
from datetime import UTC, datetime

import pytest

from meshgate.gateway import audit
from tests.access.common import AGENTS
from tests.gateway.caller import Caller, read
from tests.storage.conftest import reopen  # noqa: F401
from tests.support.hubs import until


def test_traffic_is_kept_through_a_reload_and_can_be_searched(start_hub, new_storage):
    hub = start_hub(AGENTS, storage=new_storage())
    tokens = {name: hub.act("token.create", name=name, inbounds=["who"])["token"] for name in ("hr", "hr-2")}
    hr, other = (Caller(hub, "who", token=token, source="127.0.0.7") for token in tokens.values())
    task = hr.send()
    until(lambda: read(hub, "audit", taskId=task["id"], kind="task.settled"))
    middle = datetime.now(UTC).isoformat()
    hr.get(task)
    other.send()
    Caller(hub, "who", token="guess").request("ListTasks")
    whole = until(lambda: len(found := read(hub, "audit")) == 10 and found)

    hub.process.send_signal(signal.SIGHUP)
    hub.wait_ready(not_pid=hub.pid)
    assert read(hub, "audit") == read(hub, "metrics")["audit"] == whole

    def kinds(**query):
        return [entry.get("method", entry["kind"]) for entry in read(hub, "audit", **query)]

    assert kinds(caller="hr") == ["GetTask", "task.settled", "task.created", "SendMessage"]
    assert kinds(caller="token:hr", before=middle) == kinds(caller="hr-2", kind="inbound") == ["SendMessage"]
    assert kinds(caller="127.0.0.7", since=middle) == ["SendMessage", "GetTask"]
    assert kinds(taskId=task["id"][-8:]) == ["GetTask", "task.settled", "task.created"]
    assert kinds(caller="admin") == ["token.create"] * 2
    assert kinds(serverId="shop") == []
    assert read(hub, "audit", limit=3) == whole[:3]

    hub.act("data.prune", olderThanMs=1)
    assert set(kinds()) <= {"data.prune"}


def test_the_command_searches_and_shows_the_caller(hub):
    Caller(hub, "who", token=hub.act("token.create", name="asker", inbounds=["who"])["token"]).list()
    [_, line] = hub.cli("audit", "--caller", "asker", "--inbound", "who", "--since", "1h").stdout.splitlines()
    assert {"asker", "inbound.request", "who", "127.0.0.1", "ListTasks"} <= set(line.split())
    assert json.loads(hub.cli("audit", "--before", "2020-01-01", "--json").stdout) == []


@pytest.mark.parametrize(
    "query", [{"since": "yesterday"}, {"limit": "0"}, {"before": "0001-01-01T00:00+05:00x"}]
)
def test_a_wrong_query_names_its_field(hub, query):
    assert [read(hub, "audit", **query)["field"]] == list(query)


def test_a_search_finds_what_a_plain_list_would(reopen, monkeypatch):  # noqa: F811
    """Two hubs' batches overlap in time, many end at one moment, and the last are not stored yet."""
    monkeypatch.setattr(audit, "BATCH_ENTRIES", 3)
    store, logs, chance, everything = reopen(), [audit.TrafficLog(), audit.TrafficLog()], random.Random(1), []
    for number in range(400):
        at = 50 if 100 < number < 250 else number // 4 + chance.randrange(5)
        entry = audit.Entry(
            at, "inbound.request", chance.choice("ab"), caller=chance.choice(["x", "xx", "y"])
        )
        everything.append(entry)
        log = logs[0] if number >= 390 else chance.choice(logs)
        log.add(entry)
        for log in logs if number % 30 == 29 else ():
            log.save(store)
    for _ in range(60):
        since, limit = chance.randrange(80), chance.choice([1, 7, 500])
        caller, inbound = chance.choice(["", "x", "z"]), chance.choice(["", "a"])
        wanted = audit.Wanted(caller, inbound, since=since, before=since + chance.randrange(60))
        expected = [
            one.at
            for one in everything
            if since <= one.at < wanted.before
            and caller in ("", one.caller)
            and inbound in ("", one.server_id)
        ]
        assert [one.at for one in logs[0].newest(store, wanted, limit)] == sorted(expected, reverse=True)[
            :limit
        ]
