"""Streamed text is packed, and comes back just as it was sent."""

import sqlite3
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from meshgate.gateway.tasks import event_log
from meshgate.storage import chunks
from meshgate.storage.rows import Event
from meshgate.wire import a2a
from meshgate.wire.json import encode
from tests.gateway.caller import AGENTS, Caller, counted, text

TRICKY = ['"}],"name":', ',"parts":[{"text":"', "\\", '"', '\\"', "\n", "字", "", "x" * 1500]
TEXTS = st.lists(st.sampled_from(TRICKY) | st.text(max_size=3), max_size=3).map("".join)
PARTS = st.one_of(
    *[TEXTS.map(lambda text: [a2a.Part(text)])] * 4,
    TEXTS.map(lambda text: [a2a.Part(text), a2a.Part(text)]),
    TEXTS.map(lambda text: [a2a.Part(text, media_type="text/html")]),
    TEXTS.map(lambda text: [a2a.Part(data={"parts": [{"text": text}], "name": text})]),
)
CHUNKS = st.tuples(PARTS, st.sampled_from(["a"] * 5 + TRICKY[:2]), st.sampled_from([True] * 7 + [False]))


def event(seq, parts, name, append):
    update = a2a.ArtifactUpdate("t", a2a.Artifact(name, parts, name), "c", append)
    body = encode(a2a.StreamResponse(artifact_update=update))
    return Event("t", seq, 1, "artifact", len(body), Raw(body))


@given(st.lists(CHUNKS, max_size=30))
def test_packed_events_unpack_to_the_same_bytes_and_fold_to_the_same_task(given_chunks):
    events = [
        event(seq, *chunk) for seq, chunk in enumerate([([a2a.Part("")], "a", False), *given_chunks], 1)
    ]
    rows = events[:1]
    for one in events[1:]:
        rows[-1:] = [packed] if (packed := chunks.joined(rows[-1], one)) else [rows[-1], one]
    assert [one for row in rows for one in chunks.unpacked(row)] == events
    assert event_log.fold(rows).task() == event_log.fold(events).task()


def test_a_streamed_answer_takes_little_room_and_resumes_from_any_chunk(start_hub):
    hub = start_hub(AGENTS)
    caller = Caller(hub, "actor")
    task = caller.send("count 500")
    assert text(caller.get(task)) == counted(500)
    with closing(sqlite3.connect(hub.home / "meshgate.sqlite")) as db:
        assert db.execute("SELECT sum(length(body) + length(lengths)) FROM event").fetchone()[0] < 5000
    for after in (3, 4, 5, 250, 501):  # the chunk `0,` is the third event
        rest = [
            one["artifactUpdate"] for one in caller.subscribe(task, str(after)) if "artifactUpdate" in one
        ]
        texts = [one["artifact"]["parts"][0]["text"] for one in rest]
        assert texts == [f"{number}," for number in range(after - 2, 500)] + [""]
