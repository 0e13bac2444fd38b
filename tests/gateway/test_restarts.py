"""What callers find after the hub has been killed, on each store."""

import re
import sqlite3
from contextlib import closing, suppress
from itertools import groupby

import requests

from meshgate import Hub
from tests.gateway.caller import (
    AGENTS,
    Caller,
    Refusal,
    counted,
    new_token,
    publish,
    said,
    state,
    states,
    streamed,
    text,
)
from tests.gateway.test_webhooks import hooked
from tests.remote.fake import CARD, Fake, http, stream, task
from tests.support.hubs import until


def test_a_stream_resumes_exactly_and_a_repeat_waits_across_a_crash(each_hub, gate, runs):
    actor, script = publish(each_hub), f"mark {runs}; count 300; wait {gate}; count 300"
    events = actor.stream(script, messageId="m")
    before = events.take(100)
    each_hub.crash()
    with suppress(requests.RequestException):
        for event in events:
            before.append(event)
    actor = actor.other()
    resumed = actor.subscribe(before[0]["task"], after=events.ids[-1])
    repeat = actor.stream(script, messageId="m")
    gate.set()
    _, *after = resumed
    assert (streamed(before + after), states(after)) == (counted(300) * 2, ["COMPLETED"])
    again = list(repeat)  # one stream from the start, so its closing chunk holds the whole text
    assert (again[:-2], streamed(again)) == ((before + after)[:-2], counted(300) * 2)
    assert runs.marks == 1


def test_everything_that_was_acknowledged_outlives_a_kill(each_hub, new_receiver, gate, runs):
    hub, receiver = each_hub, new_receiver(503)
    actor, off = publish(hub, token="own"), publish(hub, enabled=False)
    client_token = new_token(hub, inbounds=[actor.id])
    private = actor.other(token=client_token).send()
    done = actor.send(f"mark {runs}; say once", messageId="m")
    asking = actor.send("ask Which?")
    running = actor.once(actor.send(f"wait {gate}", contextId="c", wait=False), "WORKING")
    queued = actor.send(contextId="c", wait=False)
    notified = hooked(actor, "count 3", receiver.url)
    card = actor.card()
    hub.act("inbound.remove", id="modern")
    hub.kill()
    receiver.statuses = [200]
    hub.start()

    actor = actor.other(token="own")
    assert (actor.get(done), actor.card()) == (done, card)
    assert (actor.send(f"mark {runs}; say once", messageId="m"), runs.marks) == (done, 1)
    assert re.search("worker", said(actor.once(running, "FAILED")))
    assert text(actor.once(queued, "COMPLETED")) == "hi"
    assert text(actor.send("say that", taskId=asking["id"])) == "that"
    heard = [event for event, _ in groupby(receiver.hears("COMPLETED"))]  # one that was in flight comes twice
    assert heard[:2] == list(actor.subscribe(notified, after="1"))[1:3]
    assert heard[2:] == list(actor.subscribe(notified, after="3"))[1:]
    assert (actor.other(token=client_token).get(private), actor.list()["totalSize"]) == (private, 5)
    assert actor.other().request("ListTasks").status_code == 401
    for gone in (off.id, "modern"):
        assert Caller(hub, gone).request("ListTasks").status_code == 404


def test_an_outbound_keeps_its_token_its_tools_and_its_contexts(each_hub):
    with Fake() as fake:
        fake.on(CARD, http(200, fake.card() | {"skills": [{"id": "s"}]}))
        fake.on("SendStreamingMessage", stream({"task": task(text="ok")}))
        outbound = each_hub.act("outbound.create", name="kept", agentCardUrl=fake.url, token="key")["id"]
        actor = publish(each_hub)
        actor.send("use a2a__kept__s hi", contextId="c")
        each_hub.crash()
        assert text(actor.other().send("use a2a__kept__s hi", contextId="c")) == "ok"
        each_hub.act("outbound.remove", id=outbound)
        seen = fake.seen["SendStreamingMessage"][-1]
        assert (seen.params["message"]["contextId"], seen.headers["Authorization"]) == ("c1", "Bearer key")


def test_a_member_can_still_answer_and_a_broken_remote_call_is_reported(each_hub, gate):
    hub, project = each_hub, each_hub.create_project()
    bridge, far = publish(hub, f"mesh:{project}/bob"), publish(hub)
    outbound = hub.act("outbound.create", name="far", agentCardUrl=far.url, project=project)["id"]
    with Hub(hub.url, hub.token).join(project, "bob", reconnect_ms=50) as bob:
        waiting = bridge.send(wait=False)
        asked = bob.receive(15)
        until(lambda: "delivered" in hub.http.get(f"{hub.url}/v1/outcomes?ref={asked.ref}").text)
        ref = bob.send("far", f"wait {gate}").ref
        until(lambda: far.list(status="TASK_STATE_WORKING")["tasks"])
        hub.crash()
        bob.reply(asked, "still here")
        assert text(bridge.other().once(waiting, "COMPLETED")) == "still here"
        [reply] = until(lambda: [one for one in bob.history() if one.reply_to == ref])
        assert (reply.state, "stopped" in reply.text) == ("TASK_STATE_FAILED", True)
    hub.act("outbound.remove", id=outbound)


def test_a_store_that_refuses_writes_gives_an_internal_error_and_recovers(start_hub):
    hub = start_hub(AGENTS)
    actor = Caller(hub, "actor")
    done = actor.send()
    with closing(sqlite3.connect(hub.home / "meshgate.sqlite", isolation_level=None)) as database:
        database.execute("CREATE TRIGGER full BEFORE INSERT ON event BEGIN SELECT RAISE(FAIL, 'full'); END")
        refusal = Refusal(actor.request("SendMessage", {"message": done["history"][0] | {"taskId": ""}}))
        assert (refusal.status, refusal.error["code"]) == (503, -32603)
        assert actor.get(done) == done
        database.execute("DROP TRIGGER full")
    assert state(actor.send()) == "COMPLETED"
    assert actor.list()["totalSize"] == 2
