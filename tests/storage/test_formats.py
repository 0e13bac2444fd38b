"""What any released version stored is served whole."""

import pytest

from meshgate import Hub
from tests.storage.old_stores import FORMATS, OldStore
from tests.storage.write_homes import AGENTS, events, readings
from tests.support.hubs import RunningHub, until


def as_before(now, before):
    """`now`, without the fields that answers have gained since `before`."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: as_before(now[key], before[key]) for key in before if key in now}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(as_before, now, before))
    return now


@pytest.mark.parametrize("kind", ["sqlite", "json", "postgres", "backup"])
@pytest.mark.parametrize("version", FORMATS)
def test_a_stored_home_opens_whole_and_carries_on(tmp_path, postgres, version, kind):
    old = OldStore(tmp_path / "home", kind, postgres, version)
    hub, stored = RunningHub(tmp_path, AGENTS, storage=old.storage), old.expected
    if kind == "backup":
        assert "the token of the outbound self" in hub.cli("restore", old.home / "backup.jsonl").stdout
    with hub:
        if kind == "backup":
            outbound = stored["readings"]["outbounds"][0]["id"]
            hub.act("outbound.update", id=outbound, token=stored["secrets"]["inbound"])
        assert as_before(readings(hub, stored["secrets"]), stored["readings"]) == stored["readings"]

        (_, first), *stream = stored["stream"]
        token = {"Authorization": f"Bearer {stored['secrets']['client']}"}
        for place, (after, _) in enumerate(stream[:-2], 1):
            headers = token | {"Last-Event-ID": after}
            _, *resumed = events(hub, "files", "SubscribeToTask", {"id": first["task"]["id"]}, **headers)
            assert [event_id for event_id, _ in resumed] == [event_id for event_id, _ in stream[place:]]
            # The chunk that closes an artifact is made anew as it is sent.
            assert (resumed[:-2], resumed[-1]) == (stream[place:-2], stream[-1])

        tasks = stored["readings"]["tasks"]["tasks"]
        (asking,) = (task for task in tasks if task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED")
        assert hub.send("clerk", "3", taskId=asking["id"])["artifacts"][0]["parts"] == [{"text": "Zürich: 3"}]
        assert hub.send("clerk", "book", messageId="booking")["id"] == asking["id"]
        with Hub(hub.url) as client, client.join("team", "bob") as bob, client.join("team", "alice") as alice:
            mail = bob.receive(15)
            assert (mail.text, mail.files[0].content.decode()) == ("für später", "☃")
            answer = alice.ask("clerk", "2", reply_to="team:2")
            assert (answer.text, answer.ref) == ("Zürich: 2", "team:5")
            assert [peer.name for peer in client.roster("bridged").peers] == ["far"]

        for text, task_id in stored["unfinished"].items():
            done = until(lambda: hub.rpc("slow", "GetTask", {"id": task_id})["result"].get("artifacts"), 45)  # noqa: B023
            assert done[0]["parts"] == [{"text": text.upper()}]
