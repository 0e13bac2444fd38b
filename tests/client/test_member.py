import random
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshgate import File, Hub, TaskFailed, errors
from meshgate.ws import link
from tests.support.hubs import until


def test_a_direct_message_and_its_outcome(join, project):
    alice, bob = join("alice"), join("bob")
    sent = alice.send("bob", "héllo 🌍")
    assert (sent.ref, sent.recipients, sent.wait()) == (f"{project}:1", ["bob"], {"bob": "delivered"})
    message = bob.receive()
    assert (message.text, message.sender, message.to, message.ref) == ("héllo 🌍", "alice", "bob", sent.ref)
    bob.reply(message, "hi")
    assert alice.receive().reply_to == sent.ref
    until(lambda: alice.hub.outcomes(sent.ref) == {"bob": "delivered"})
    with pytest.raises(TimeoutError):
        bob.receive(0)


@pytest.mark.parametrize("text", [{"a": 1}, b"hi", None])
def test_a_message_is_text(join, text):
    with pytest.raises(errors.MessageRejected, match="is a str"):
        join("alice").broadcast(text)


def test_a_broadcast_reaches_all_the_others(join):
    alice = join("alice")
    assert alice.broadcast("anyone?").wait() == {}
    others = [join("carol"), join("bob")]
    assert alice.broadcast("all").wait() == {"bob": "delivered", "carol": "delivered"}
    assert [(message.text, message.to) for message in [one.receive() for one in others]] == [
        ("all", None)
    ] * 2
    assert alice.peers() == ["bob", "carol"] and not alice.peek()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"to": "nobody"}, errors.RecipientNotPresent),
        ({"to": "alice"}, errors.MessageRejected),
        ({"to": "two words"}, errors.MessageRejected),
        ({"text": " \n"}, errors.MessageRejected),
        ({"text": "\ud800"}, errors.MessageRejected),
        ({"text": "x" * ((4 << 20) + 1)}, errors.PayloadTooLarge),
        ({"reply_to": "4"}, errors.MessageRejected),
        ({"reply_to": "elsewhere:4"}, errors.UnknownReply),
        ({"message_id": ""}, errors.MessageRejected),
        ({"files": ["no-such-file"]}, errors.MessageRejected),
        ({"files": ["/dev/zero"]}, errors.PayloadTooLarge),
        ({"files": [File("a", url="http://127.0.0.1/a")]}, errors.MessageRejected),
        ({"files": [File("a", "1"), File("a", "2")]}, errors.MessageRejected),
    ],
    ids=lambda value: getattr(value, "__name__", None) or next(iter(value)),
)
def test_a_refused_message_is_a_typed_error_and_uses_no_sequence(join, project, arguments, error):
    alice, _ = join("alice"), join("bob")
    with pytest.raises(error):
        alice.send(**{"to": "bob", "text": "hi"} | arguments)
    assert alice.send("bob", "hi").ref == f"{project}:1"


def test_a_refused_claim_is_raised_by_join(join, mesh_hub):
    join("alice")
    with pytest.raises(errors.NameInUse):
        join("alice")
    with pytest.raises(errors.UnknownProject):
        Hub(mesh_hub.url).join("no-such-project", "alice")
    with pytest.raises(errors.BadRequest, match="member name"):
        join("")


def test_a_name_is_free_as_soon_as_close_returns(join):
    for _ in range(30):
        join("alice").close()


def test_an_id_of_ones_own_makes_sending_again_harmless(join, project):
    alice, bob = join("alice"), join("bob")
    sends = [alice.send("bob", "once", message_id=project, wait=wait) for wait in (False, False, True, True)]
    assert {(sent.wait()["bob"], sent.ref) for sent in sends} == {("delivered", f"{project}:1")}
    with pytest.raises(errors.MessageIdConflict):
        alice.send("bob", "changed", message_id=project)
    alice.send("bob", "next")
    assert [bob.receive().text, bob.receive().text] == ["once", "next"]


def test_attachments_are_private_written_once_and_cleaned_up(join, tmp_path):
    alice, bob = join("alice"), join("bob")
    noise = random.Random(1).randbytes(1 << 20)
    (tmp_path / "a.png").write_bytes(noise)
    files = [tmp_path / "a.png", File("A.PNG", "x" * 100_000), File("empty", b""), File("é" * 127, "long")]
    alice.send("bob", "é" * 100_000, files=files)
    message = bob.receive()
    assert message.text == "é" * 100_000
    assert [(file.name, file.content) for file in message.files] == [
        ("a.png", noise),
        ("A.PNG", b"x" * 100_000),
        ("empty", b""),
        ("é" * 127, b"long"),
    ]
    path = message.files[0].path
    before = path.stat()
    assert (stat.S_IMODE(before.st_mode), stat.S_IMODE(path.parent.parent.stat().st_mode)) == (0o600, 0o700)
    assert bob.history()[0].files[0].path == path and path.stat().st_mtime_ns == before.st_mtime_ns
    bob.close()
    assert not path.parent.parent.exists()


def test_a_chosen_folder_keeps_its_files_and_a_broken_one_fails_the_delivery(join, tmp_path):
    (tmp_path / "taken").write_text("a file")
    alice, bob = join("alice"), join("bob", attachments_dir=tmp_path / "kept")
    join("carol", attachments_dir=tmp_path / "taken")
    assert alice.broadcast("see", files=File("a.txt", "1")).wait() == {"bob": "delivered", "carol": "failed"}
    bob.close()
    assert [path.read_text() for path in (tmp_path / "kept").glob("*/a.txt")] == ["1"]


def test_ask_takes_its_own_reply_out_of_turn(join):
    alice, bob, carol = join("alice"), join("bob"), join("carol")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(alice.ask, "bob", "why?")
        question = bob.receive()
        bob.send("alice", "unrelated")
        carol.reply(question, "not asked")
        bob.reply(question, "because")
        assert asking.result().text == "because"
    assert [message.text for message in alice.peek()] == ["unrelated", "not asked"]


def test_a_late_answer_goes_to_the_inbox(join):
    alice, bob = join("alice"), join("bob")
    with pytest.raises(errors.Timeout, match="bob did not answer"):
        alice.ask("bob", "quick", timeout=3)  # it has to be accepted in that time
    bob.reply(bob.receive(), "slow")
    assert alice.receive().text == "slow"


def test_a_full_inbox_fails_the_delivery_and_the_socket_is_still_read(join):
    alice, bob = join("alice"), join("bob", inbox_size=2)
    assert [alice.send("bob", "hi").wait()["bob"] for _ in range(3)] == ["delivered", "delivered", "failed"]
    with pytest.raises(errors.DeliveryFailed, match="inbox is full"):
        alice.ask("bob", "hi")
    mail = alice.send("bob", "mail", queue=True)
    assert [bob.receive().text for _ in range(3)] == ["hi", "hi", "mail"]
    assert mail.wait() == alice.send("bob", "room").wait() == {"bob": "delivered"}


def test_one_member_is_shared_by_many_threads(join):
    alice = join("alice")
    bob = join("bob", on_message=lambda message: bob.reply(message, message.text * 2, wait=False))
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda n: alice.ask("bob", f"{n},").text, range(300))
        assert list(answers) == [f"{n},{n}," for n in range(300)]


def test_many_sends_in_flight_arrive_in_order_even_if_the_sender_leaves_at_once(join):
    bob = join("bob")
    with join("alice") as alice:
        for n in range(3000):
            alice.send("bob", str(n), wait=False)
    assert [bob.receive().text for _ in range(3000)] == [str(n) for n in range(3000)]


def test_near_limit_messages_reach_a_slow_reader_whole_while_pings_run(join, relay, monkeypatch):
    with monkeypatch.context() as first_ping:
        first_ping.setattr(link, "PING_SECONDS", 1.0)
        reader = join("reader", relay.url)
    relay.pause = 0.01
    contents = {f"s{n}": random.Random(n).randbytes((4 << 20) - 10) for n in range(3)}
    for name, content in contents.items():
        join(name).send("reader", "big", files=[File("big", content)], queue=True, wait=False)
    arrived = [reader.receive() for _ in contents]
    assert {message.sender: message.files[0].content for message in arrived} == contents


def test_callbacks_tell_of_presence_outcomes_and_activity(join):
    presence, outcomes, statuses, release = [], [], [], threading.Event()
    alice = join("alice", on_presence=presence.append, on_delivery=outcomes.append)
    watcher = join("watcher", on_change=lambda: statuses.append(None))
    bob = join("bob", on_message=lambda message: release.wait(30) and bob.reply(message, "done"))
    sent = alice.send("bob", "work")
    until(lambda: bob.status()["activity"]["bob"] == "working")
    assert outcomes == []
    release.set()
    alice.receive()
    until(lambda: outcomes)
    assert [(one.message_id, one.to, one.status) for one in outcomes] == [
        (sent.message_id, "bob", "delivered")
    ]
    assert alice.status()["activity"] == {"alice": "conversing", "bob": "conversing", "watcher": "idle"}
    until(lambda: "bob" in watcher.peers() and len(statuses) == 2)
    bob.close()
    until(lambda: len(presence) == 4 and len(statuses) == 3)
    assert [(change.name, change.present) for change in presence] == [
        ("alice", True),
        ("watcher", True),
        ("bob", True),
        ("bob", False),
    ]


def test_a_callback_that_raises_fails_what_was_not_yet_acknowledged(join):
    alice, bob = (
        join("alice"),
        join("bob", on_message=lambda message: 1 / int(message.text)),
    )
    failed = alice.send("bob", "0")
    assert failed.wait() == {"bob": "failed"} and "ZeroDivisionError" in failed.errors["bob"]
    assert alice.send("bob", "1").wait() == {"bob": "delivered"}
    with pytest.raises(errors.BadRequest, match="on_message"):
        bob.receive()


def test_closing_ends_iteration_and_refuses_further_sends(join):
    alice, bob = join("alice"), join("bob")
    with ThreadPoolExecutor() as pool:
        texts = pool.submit(lambda: [message.text for message in bob])
        alice.send("bob", "one").wait()
        bob.close()
        assert texts.result(15) == ["one"]
    with pytest.raises(errors.NotConnected):
        bob.send("alice", "hi")
    until(lambda: "meshgate-bob" not in [thread.name for thread in threading.enumerate()])


def test_history_pages_filters_and_searches(join, project):
    alice, bob = join("alice"), join("bob")
    for n in range(1, 7):
        (alice if n % 2 else bob).broadcast(f"word{n} a&b=%")

    def sequences(**query):
        return [message.sequence for message in alice.history(**query)]

    assert sequences(limit=2) == sequences(after=f"{project}:4") == [5, 6]
    assert sequences(before=f"{project}:4", limit=2) == [2, 3]
    assert sequences(sender="bob") == [2, 4, 6]
    assert sequences(search="word3 a&b=%") == [3]
    with pytest.raises(errors.Refused):
        alice.history(after="nonsense")


def test_a_remembered_connection_lasts_until_an_explicit_disconnect(agents_hub, project):
    hub = Hub(agents_hub.url)
    hub.join(project, "bob", remember="scribe").close()
    with hub.join(remember="other") as other, hub.join(remember="scribe") as again:
        assert [(one.project, one.name) for one in (other, again)] == [("main", "other"), (project, "bob")]
        again.disconnect()
    with hub.join(remember="scribe") as fresh:
        assert (fresh.project, fresh.name) == ("main", "scribe")


def test_asking_agents(agents_hub):
    with Hub(agents_hub.url).join("main", "asker") as me:
        answer = me.ask("shout", "hi")
        assert (answer.text, answer.auto, answer.state) == ("HI", True, "TASK_STATE_COMPLETED")
        assert me.ask("reverse", "this", files=[File("in", b"abc")]).files[0].content == b"cba"
        with pytest.raises(TaskFailed, match="not today"):
            me.ask("grumpy", "please")
        question = me.ask("greeter", "hi")
        assert question.is_question and me.ask("greeter", "Ada", reply_to=question.ref).text == "Hello, Ada"
        until(lambda: "asker" not in me.hub.roster("main").mailboxes)


def test_a_peer_works_from_delivery_until_it_writes(join):
    alice, bob = join("alice"), join("bob")
    alice.send("bob", "work").wait()
    until(lambda: alice.status()["activity"]["bob"] == "working")
    bob.reply(bob.receive(), "done")
    alice.receive()
    assert alice.status()["activity"]["bob"] == "conversing"
