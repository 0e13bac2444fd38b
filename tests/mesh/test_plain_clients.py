"""What a plain protocol-3 client, such as the mesh plugin's, needs of the hub."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.mesh import frames
from meshgate.wire import mesh
from tests.mesh.test_extensions import leave, mailboxes
from tests.support.hubs import until
from tests.support.protocol3 import frame

HALF = {"encoding": "identity", "data": "cut \ud83d", "uncompressedBytes": 7}


@pytest.mark.parametrize(
    "fields",
    [{"payload": HALF}, {"attachments": [{"name": "\ude00", "payload": HALF}]}, {"note": "\ud83dx"}],
    ids=["text", "attachment", "unknown field"],
)
def test_a_send_with_half_an_emoji_is_refused_under_its_request_id(join, fields):
    refusal = join("alice").send(None, **fields)
    assert (refusal["code"], "surrogate" in refusal["message"]) == ("message_rejected", True)


@pytest.mark.parametrize("ending", ["", ',"x":NaN}', ',"x":' + "[" * 100_000], ids=["cut", "NaN", "deep"])
def test_a_send_that_is_not_json_is_refused_under_its_request_id(join, ending):
    alice = join("alice")
    alice.put(json.dumps(frame(None, requestId="mine"))[:-1] + ending)
    refusal = alice.get()
    assert (refusal["code"], refusal["requestId"]) == ("invalid_frame", "mine")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(["a", "é", "😀", "\\ud83d", '"', "\ude00"]), min_size=1), min_size=1)
)
def test_half_an_emoji_costs_the_rest_of_its_batch_nothing(pieces):
    texts = list(map("".join, pieces))
    sends = [frame(None, requestId=str(n), payload=HALF | {"data": text}) for n, text in enumerate(texts)]
    got = frames.read(json.dumps(sends), batches=True)
    assert [one.request_id for one in got] == [send["requestId"] for send in sends]
    read = [one.payload.data if isinstance(one, mesh.Send) else None for one in got]
    assert read == [None if "\ude00" in text else text for text in texts]


def test_a_failure_whose_text_was_cut_reaches_the_sender(join):
    alice, bob = join("alice"), join("bob")
    sent = alice.send("bob")["message"]["messageId"]
    bob.put({"type": "delivery_failed", "messageId": sent, "error": "😀 no \ud83d"})
    outcome = alice.get("delivery")
    assert (outcome["status"], outcome["error"]) == ("failed", "😀 no \ufffd")


def test_mail_reaches_a_member_that_never_asked_for_a_mailbox(join, hub, project):
    leave(hub, project, join("bob"))
    alice = join("alice", "mailbox")
    for text in "12":
        alice.send("bob", text, queue=True)
    bob = join("bob")
    assert bob.get("message").keys() == {"type", "message"}
    leave(hub, project, bob)  # without a word, so it is offered again
    bob = join("bob")
    assert [bob.take()["payload"]["data"] for _ in "12"] == ["1", "2"]
    until(lambda: mailboxes(hub, project) == {})
    statuses = [one["status"] for one in alice.settle() if one["type"] == "delivery"]
    assert statuses == ["queued", "queued", "delivered", "delivered"]


def test_a_repeat_must_match_its_message_in_every_part(join, hub):
    alice, bob, _ = join("alice"), join("bob"), join("carol")
    ref = alice.send(None)["message"]["messageRef"]
    file = {"name": "a", "payload": {"encoding": "base64", "data": "AA==", "uncompressedBytes": 1}}
    same = {
        "to": "carol",
        "text": "hi",
        "attachments": [file],
        "replyTo": ref,
        "skill": "s",
        "messageId": ref,
    }
    first = alice.send(**same)["message"]
    others = {"to": "bob", "text": "ho", "attachments": [file | {"name": "b"}], "replyTo": None, "skill": "t"}
    refusals = [alice.send(**same | {key: value}) for key, value in [*others.items(), ("to", None)]]
    refusals.append(bob.send(**same))
    refusals.append(join("alice", project=hub.create_project()).send(**same | {"replyTo": None}))
    assert [one["code"] for one in refusals] == ["message_id_conflict"] * 8
    assert alice.send(**same)["message"] == first
