"""Streams, subscriptions and their resumption."""

import pytest

from tests.gateway.caller import answer, counted, publish, refused, said, state, states, streamed, text


def test_three_words_are_chunks_of_one_artifact(caller):
    events = caller.stream("say one ; say two ; say three")
    first, *rest = events
    chunks = [event["artifactUpdate"] for event in rest if "artifactUpdate" in event]
    assert states([first, *rest]) == ["SUBMITTED", "WORKING", "COMPLETED"]
    assert len({chunk["artifact"]["artifactId"] for chunk in chunks}) == 1
    assert [chunk.get("append", False) for chunk in chunks] == [False, True, True, False]
    assert chunks[-1]["artifact"]["parts"] == [{"text": "one two three"}]
    assert [chunk.get("lastChunk", False) for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert streamed(rest) == "one two three"
    assert caller.get(first["task"])["artifacts"][0]["parts"] == [{"text": "one two three"}]
    about = {(body["taskId"], body["contextId"]) for event in rest for body in event.values()}
    assert about == {(first["task"]["id"], first["task"]["contextId"])}
    assert len(set(events.ids)) == len(events.ids)


def test_no_chunk_waits_for_the_next(caller, gate):
    events = caller.stream(f"progress thinking; say a\n\ndata: b; wait {gate}")
    *_, progress, chunk = events.take(4)
    assert (said(progress["statusUpdate"]), streamed([chunk])) == ("thinking", "a\n\ndata: b")


def test_the_method_decides_on_streaming_whatever_accept_says(caller):
    assert streamed(caller.stream(headers={"Accept": "application/json"})) == "hi"
    assert text(caller.send(headers={"Accept": "text/event-stream"})) == "hi"


def test_a_question_ends_the_stream_and_its_answer_opens_another(caller):
    first, *rest = caller.stream("ask Which?")
    assert states(rest)[-1] == "INPUT_REQUIRED"
    events = list(caller.stream("say that", taskId=first["task"]["id"]))
    assert events[0]["task"]["id"] == first["task"]["id"]
    assert (states(events), streamed(events)) == (["SUBMITTED", "WORKING", "COMPLETED"], "that")


def test_a_subscription_to_a_waiting_task_stays_open(caller):
    task = caller.send("ask Which?")
    events = caller.subscribe(task)
    assert next(events) == {"task": task}
    caller.send("say that", taskId=task["id"])
    rest = list(events)
    assert (streamed(rest), states(rest)[-1]) == ("that", "COMPLETED")


@pytest.mark.parametrize("seen", [1, 4])
def test_hanging_up_cancels_nothing(actor, gate, seen):
    events = actor.stream(f"say a; say b; wait {gate}")
    task = events.take(seen)[0]["task"]
    events.close()
    gate.set()
    assert text(actor.once(task, "COMPLETED")) == "ab"


def test_subscribers_get_the_task_so_far_and_then_the_same_events(caller, gate):
    sender = caller.stream(f"say a; wait {gate}; say b; say c")
    task = sender.take(3)[0]["task"]
    leaver, *subscribers = (caller.subscribe(task) for _ in range(3))
    for events in subscribers:
        so_far = next(events)["task"]
        assert (state(so_far), text(so_far)) == ("WORKING", "a")
    leaver.close()
    gate.set()
    rest = list(sender)
    assert (streamed(rest[:2]), streamed(rest)) == ("bc", "abc")
    assert [list(events) for events in subscribers] == [rest, rest]


def test_a_subscriber_who_joins_a_fast_stream_misses_and_doubles_nothing(actor, gate):
    task = actor.send(f"count 1500; wait {gate}", wait=False)
    subscribers = [actor.subscribe(task) for _ in range(6)]
    gate.set()
    for first, *rest in subscribers:
        assert text(first["task"]) + streamed(rest[:-2]) == streamed(rest) == counted(1500)


@pytest.mark.parametrize("verb", ["GET", "POST"])
@pytest.mark.parametrize("media_type", [None, "application/json", "application/a2a+json"])
def test_subscribe_takes_either_verb_and_no_body(actor, verb, media_type):
    task = actor.send("ask Well?")
    url = f"{actor.url}/tasks/{task['id']}:subscribe"
    with actor.http.request(verb, url, headers={"Content-Type": media_type}, stream=True) as response:
        assert next(answer(response)) == {"task": task}


def unclosed(events):
    """Without the closing chunks, which hold the whole artifact only in a stream that gave its start."""
    return [event for event in events if not event.get("artifactUpdate", {}).get("lastChunk")]


def test_a_stream_resumes_after_each_of_its_events(caller):
    events = caller.stream("count 3; progress half; report; say end")
    whole = list(events)
    task = whole[0]["task"]
    for place, event_id in enumerate(events.ids[:-1], 1):
        resumed = caller.subscribe(task, after=event_id)
        first, *rest = resumed
        assert first["task"]["id"] == task["id"]
        assert not text(first["task"]), "the caller has those chunks already"
        assert (unclosed(rest), resumed.ids[1:]) == (unclosed(whole[place:]), events.ids[place:])
        assert streamed(whole[:place] + rest) == streamed(whole)
    with refused("UNSUPPORTED_OPERATION"):
        caller.subscribe(task, after=events.ids[-1])


@pytest.mark.parametrize("event_id", ["x", "-1", "999", "1.5", "9" * 400, "²"])
def test_an_event_id_that_the_task_never_had_is_refused(actor, event_id):
    with refused("INVALID_PARAMS", "Last-Event-ID"):
        actor.subscribe(actor.send("ask Well?"), after=event_id)


def test_idle_streams_hold_no_slot_or_connection(each_hub):
    actor = publish(each_hub)
    task = actor.send("ask Well?")
    idle = [actor.subscribe(task) for _ in range(120)]
    for events in idle[::2]:
        events.close()
    assert text(actor.send(taskId=task["id"])) == "hi"
    assert {streamed(events) for events in idle[1::2]} == {"hi"}


def test_a_reader_that_stalls_delays_nobody_and_loses_nothing(actor):
    stalled = actor.stream("bulk 120; say end")
    task = next(stalled)["task"]
    assert state(list(actor.subscribe(task, after=stalled.ids[0]))[-1]["statusUpdate"]) == "COMPLETED"
    assert streamed(stalled) == "x" * 12_000_000 + "end"
