"""The shape of a streamed artifact, for clients that join chunks badly."""

from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.gateway.tasks.closing import MAX_BYTES, reshaped, with_whole_artifacts
from meshgate.gateway.tasks.event_log import decode
from meshgate.wire.a2a import (
    Artifact,
    ArtifactUpdate,
    Message,
    Part,
    SendConfiguration,
    SendMessageRequest,
    StreamResponse,
)
from meshgate.wire.fold import Fold
from meshgate.wire.json import encode

PARTS = [Part(""), Part("a"), Part("é"), Part("b", filename="b"), Part(data=[1]), Part(raw=b"\0")]


def chunk(name, parts, append=True, last=False):
    return StreamResponse(artifact_update=ArtifactUpdate("t", Artifact(name, parts), "c", append, last))


def sent(events):
    stream = ([(seq, encode(event), False)] for seq, event in enumerate(events))
    return [decode(body) for [(_, body, _)] in with_whole_artifacts(stream)]


def folded(events):
    fold = Fold()
    for event in events:
        fold.add(event)
    return fold.task()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("xy"), st.lists(st.sampled_from(PARTS), min_size=1, max_size=2), st.booleans()
        )
    ),
    st.integers(0, 5),
)
def test_the_last_chunk_is_the_artifact_that_get_task_gives(steps, joined_at):
    opening = [chunk(name, [Part("Hel")], append=False) for name in "xy"]
    stored = (
        opening + [chunk(*step) for step in steps] + [chunk(name, [Part("")], last=True) for name in "xy"]
    )
    single = next((n for n, (_, parts, _) in enumerate(steps) if len(parts) > 1), len(steps))
    joined_at = min(joined_at, 2 + single)  # a task does not show which of its parts came in one chunk
    events = [StreamResponse(folded(stored[:joined_at])), *stored[joined_at:]]
    *before, x, y = sent(events)
    assert before == events[:-2]
    assert [x, y] == [chunk(one.artifact_id, one.parts, False, True) for one in folded(stored).artifacts]


def test_a_resumed_stream_is_left_as_it_is_stored():
    events = [chunk("x", [Part("lo")]), chunk("x", [Part("")], last=True)]
    assert sent(events) == events


def test_a_large_artifact_is_not_held_or_sent_twice():
    for sizes in ([MAX_BYTES // 2] * 2, [MAX_BYTES + 1]):
        middle = [chunk("x", [Part("a" * size)]) for size in sizes]
        events = [chunk("x", [Part("a")], append=False), *middle, chunk("x", [Part("")], last=True)]
        assert sent(events) == events


def sent_to_caller_accepting(modes, events):
    request = SendMessageRequest(Message("m", "ROLE_USER", []), SendConfiguration(modes))
    stream = ([(seq, encode(event), False)] for seq, event in enumerate(events))
    return {seq: decode(body) for items in reshaped(stream, "0.3", request) for seq, body, _ in items}


def test_only_a_caller_that_accepts_nothing_but_json_gets_its_text_in_one_chunk():
    events = [
        chunk("x", [Part("Hel")], append=False),
        chunk("x", [Part("lo")]),
        chunk("x", [Part("")], last=True),
    ]
    assert sent_to_caller_accepting(["application/json"], events) == {
        2: chunk("x", [Part("Hello")], False, True)
    }
    for modes in ([], ["text/plain", "application/json"]):
        assert sent_to_caller_accepting(modes, events) == dict(enumerate(events))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("xy"), st.sampled_from(PARTS[1:]), st.booleans(), st.booleans())))
def test_joined_text_resumes_exactly_after_any_id(steps):
    events = [chunk(name, [part], append, last) for name, part, append, last in steps]
    got = sent_to_caller_accepting(["application/json"], events)
    for seen in got:
        before = [event for seq, event in got.items() if seq <= seen]
        assert folded(before + events[seen + 1 :]) == folded(events)
