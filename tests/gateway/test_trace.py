"""The trace extension."""

import pytest

from tests.gateway.caller import publish
from tests.gateway.test_version_03 import old
from tests.support.hubs import message

TRACE = "urn:meshgate:trace:v1"
ASKING = {"A2A-Extensions": f"urn:example:unknown, {TRACE}"}


@pytest.fixture
def traced(hub, binding):
    return publish(hub, "member", binding, trace=True)


def test_tool_calls_go_out_as_status_metadata_and_stay_on_the_task(traced):
    events = traced.stream("peers 1; say done", headers=ASKING)
    first, *rest = events
    updates = [event["statusUpdate"] for event in rest if "statusUpdate" in event]
    start, end = (update["metadata"][TRACE] for update in updates if "metadata" in update)
    assert events.response.headers["A2A-Extensions"] == TRACE
    assert start.keys() == {"callId", "tool", "phase", "status", "timestamp", "argsPreview"}
    assert end.keys() == {"callId", "tool", "phase", "status", "timestamp", "durationMs"}
    assert (start["callId"], start["tool"]) == (end["callId"], "a2a_peers")
    assert traced.get(first["task"])["metadata"] == {TRACE: [start, end]}
    assert TRACE in [one["uri"] for one in traced.card()["capabilities"]["extensions"]]


def test_the_task_keeps_the_last_64_events(hub):
    kept = publish(hub, "member", trace=True).send("peers 33; say done", headers=ASKING)["metadata"][TRACE]
    assert [event["phase"] for event in kept] == ["start", "end"] * 32


@pytest.mark.parametrize(("allowed", "headers"), [(True, {}), (False, ASKING)])
def test_it_is_off_unless_both_the_inbound_and_the_caller_want_it(hub, allowed, headers):
    caller = publish(hub, "member", trace=allowed)
    response = caller.request("SendMessage", {"message": message("peers 1; say done")}, headers)
    assert ("COMPLETED" in response.text, TRACE in response.text) == (True, False)
    assert "A2A-Extensions" not in response.headers


def test_version_03_has_its_own_header(hub):
    params = {"message": old("peers 1; say done")}
    response = publish(hub, "member", trace=True).request("message/send", params, {"X-A2A-Extensions": TRACE})
    assert len(response.json()["result"]["metadata"][TRACE]) == 2
    assert response.headers["X-A2A-Extensions"] == TRACE
