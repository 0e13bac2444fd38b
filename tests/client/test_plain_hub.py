"""The client against a scripted hub: one that grants no features, or does things in an awkward order."""

import socket as sockets
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshgate import Hub, errors
from meshgate.client.mesh import connection, outbox
from tests.client.scripted import peer, stored
from tests.support.hubs import until


@pytest.fixture
def later():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_a_hub_without_features_is_sent_plain_frames_one_by_one(scripted):
    me, socket = scripted.join()
    sent = [me.send("bob", f"n{n}", queue=True, auto=True, wait=False) for n in range(50)]
    frames = [socket.hear() for _ in sent]
    assert [frame["payload"]["data"] for frame in frames] == [f"n{n}" for n in range(50)]
    assert set(frames[0]) == {"type", "requestId", "messageId", "target", "payload", "attachments"}
    socket.accept(frames[0], 7)
    socket.say("delivery", messageId=frames[0]["messageId"], to="bob", status="failed", error="full")
    assert (sent[0].wait(), sent[0].ref, sent[0].errors) == ({"bob": "failed"}, "p:7", {"bob": "full"})
    socket.say("message", message=stored(8))
    assert socket.hear() == {"type": "delivered", "messageId": "m8"}
    assert me.receive().text == "hi"


def test_a_frame_that_is_not_understood_is_skipped(scripted):
    me, socket = scripted.join()
    socket.say("novelty")
    socket.websocket.send("{")
    socket.websocket.send(b"\xff")
    socket.say("message", message=stored(1, unheard_of=True))
    assert me.receive().ref == "p:1"


@pytest.mark.parametrize(
    "fields",
    [
        {"payload": {"encoding": "gzip+base64", "data": "AAAA", "uncompressedBytes": 3}},
        *(
            {
                "attachments": [
                    {"name": name, "payload": {"encoding": "base64", "data": "eA==", "uncompressedBytes": 1}}
                ]
            }
            for name in ("../escape", "..", "a\nb", "/" + "x" * 300)
        ),
    ],
)
def test_the_receiver_checks_again_what_a_hub_sends(scripted, tmp_path, fields):
    me, socket = scripted.join(attachments_dir=tmp_path / "in")
    socket.say("message", message=stored(1, **fields))
    answer = socket.hear()
    assert answer["type"] == "delivery_failed" and 1 <= len(answer["error"].encode()) <= 512
    assert not me.peek() and not list(tmp_path.iterdir())


def test_an_old_presence_that_leaves_late_does_not_take_the_new_one(scripted):
    me, socket = scripted.join()
    socket.say("presence_joined", peer=peer("bob", "2"))
    socket.say("presence_left", peer=peer("bob", "1"), reason="heartbeat_timeout")
    socket.say("message", message=stored(1))
    me.receive()
    assert me.peers() == ["bob"]


def test_an_answer_that_overtakes_the_ref_of_a_resent_question_reaches_ask(scripted, later):
    seen = []
    me, socket = scripted.join(on_message=seen.append)
    asking = later(me.ask, "bob", "well?", timeout=15)
    question = socket.hear()
    socket.close()
    socket = scripted.next_socket().claim(peer("bob"))
    socket.say("message", message=stored(2, "yes", replyTo="p:1"))
    socket.say("message", message=stored(3, "other"))
    assert socket.hear() == question
    socket.accept(question)
    assert asking.result().text == "yes"
    assert [message.text for message in until(lambda: seen)] == ["other"]


def test_mail_whose_acknowledgement_was_lost_is_acknowledged_again_and_not_repeated(scripted):
    me, socket = scripted.join(["mailbox"])
    for sequence in (1, 2):
        socket.say("message", message=stored(sequence), queued=True)
    until(lambda: len(me.peek()) == 2)
    assert me.receive().ref == "p:1"
    assert socket.hear()["messageId"] == "m1"
    socket.close()
    socket = scripted.next_socket().claim(features=["mailbox"])
    for sequence in (1, 2, 3):
        socket.say("message", message=stored(sequence), queued=True)
    assert socket.hear() == {"type": "delivered", "messageId": "m1"}
    assert [me.receive().ref, me.receive().ref] == ["p:2", "p:3"]
    assert [socket.hear()["messageId"], socket.hear()["messageId"]] == ["m2", "m3"]
    assert not me.peek()


def test_unavailable_storage_is_waited_out(scripted, later):
    joining = later(Hub(scripted.url).join, "p", "me", reconnect_ms=10)
    scripted.next_socket().refuse("unavailable")
    socket = scripted.next_socket().claim()
    with joining.result() as me:
        sent = me.send("bob", "hi", wait=False)
        frame = socket.hear()
        socket.say("error", code="unavailable", message="disk", requestId=frame["requestId"])
        assert socket.hear() == frame
        socket.accept(frame)
        assert sent.accepted().ref == "p:1"


@pytest.mark.parametrize("code", ["unknown_project", "protocol_mismatch", "claim_rejected", "name_in_use"])
def test_a_refused_claim_stops_it_with_that_reason(scripted, monkeypatch, code):
    monkeypatch.setattr(connection, "GRACE_SECONDS", -1)
    changes = []
    me, socket = scripted.join(on_presence=changes.append)
    sent = me.send("bob", "hi", wait=False)
    socket.close()
    scripted.next_socket().refuse(code)
    for call in (me.receive, sent.wait, lambda: me.send("bob", "hi"), lambda: list(me)):
        with pytest.raises(errors.MeshError) as raised:
            call()
        assert raised.value.code == code
    until(lambda: changes and code in changes[-1].reason)
    assert me.ended and not me.status()["connected"]


def test_a_send_that_timed_out_does_not_go_out_later(scripted):
    me = scripted.start_member()
    with pytest.raises(errors.Timeout, match="message_id="):
        me.send("bob", "stale", timeout=0.01)
    me.send("bob", "fresh", wait=False)
    assert scripted.next_socket().claim().hear()["payload"]["data"] == "fresh"


def test_a_sender_waits_when_too_much_is_unaccepted(scripted, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_UNACCEPTED_BYTES", 3000)
    monkeypatch.setattr(outbox, "WAIT_SECONDS", 0.05)
    me, socket = scripted.join()
    sent = [me.send("bob", "hi", wait=False) for _ in range(3)]
    with pytest.raises(errors.Timeout, match="not sent"):
        me.send("bob", "hi", wait=False)
    socket.accept(socket.hear())
    sent[0].accepted()
    me.send("bob", "hi", wait=False)


def test_outcomes_that_never_come_are_not_followed_for_ever(scripted, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_KEPT_BYTES", 10_000)
    me, socket = scripted.join()
    for sequence in range(1, 101):
        sent = me.send("bob", "hi", wait=False)
        socket.accept(socket.hear(), sequence)
    sent.accepted()
    socket.close()
    socket = scripted.next_socket().claim()
    me.send("bob", "last", wait=False)
    assert len(list(iter(lambda: socket.hear()["payload"]["data"], "last"))) < 10


def test_a_server_that_never_answers_is_given_up(monkeypatch, scripted):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.1)
    with pytest.raises(errors.HubUnreachable, match="did not answer as a hub"):
        Hub(scripted.url).join("p", "me")


def test_a_closed_port_is_a_clear_error():
    with sockets.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        hub = Hub(f"http://127.0.0.1:{reserved.getsockname()[1]}")
        for call in (hub.join, hub.projects):
            with pytest.raises(errors.HubUnreachable, match=r"Connection refused\. Check the address"):
                call()
