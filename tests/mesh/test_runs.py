"""Messages that share a delivery are told apart, as if each had its own."""

import itertools
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.errors import Refused
from meshgate.mesh import history, run
from meshgate.mesh.draft import Draft, compose
from meshgate.mesh.exchange import Exchange
from meshgate.storage import notices
from meshgate.storage.rows import MessageId, Presence, Project
from tests.storage.conftest import Opener
from tests.support.protocol3 import Socket, frame

NAMES = ["bob", "cy"]
_projects = (f"p{number}" for number in itertools.count())
_numbers = st.integers(0, 11)
_sends = st.lists(st.tuples(st.sampled_from(["bob", "bob", "cy", None, "bad reply"]), _numbers), max_size=10)
_steps = st.one_of(
    st.tuples(st.just("send"), _sends),
    st.tuples(st.just("answer"), st.sampled_from(NAMES), st.sets(_numbers), st.sampled_from([None, "no"])),
    st.tuples(st.just("return"), st.sampled_from(["me", *NAMES])),
)


class Trial:
    """Does each step to the real mesh, and to a model with one plain record for each message."""

    def __init__(self, store, heard):
        self.store, self.heard, self.exchange, self.project = store, heard, Exchange(1000), next(_projects)
        self.present, self.messages, self.expected = {}, {}, defaultdict(list)
        store.write(lambda tx: tx.put(Project(self.project, 1)))
        for name in ("me", *NAMES):
            self.join(name)
        heard.clear()

    def join(self, name):
        self.present[name] = Presence(self.project, name, next(_projects))
        self.store.write(lambda tx: self.exchange.join(tx, self.present[name]))

    def do_return(self, name):
        self.store.write(lambda tx: self.exchange.leave(tx, self.present[name]))
        for key in self.messages:
            self.settle(key, name, "disconnected", None)
        self.join(name)

    def do_send(self, sends):
        drafts, sequences = [], []
        for to, number in sends:
            send = (
                compose("bob", "hi", [], f"{self.project}:999")
                if to == "bad reply"
                else compose(to, "hi", [])
            )
            send.message_id = f"{self.project}-{number}"
            drafts.append(Draft(self.project, "me", send))
            sequences.append(self.accept(send.message_id, to))
        results = self.store.write(lambda tx: self.exchange.post_all(tx, self.present["me"], drafts))
        assert [None if isinstance(one, Refused) else one[0].sequence for one in results] == sequences

    def do_answer(self, name, numbers, error):
        runs = defaultdict(list)
        for key in sorted(self.messages.keys() & {f"{self.project}-{number}" for number in numbers}):
            row = self.store.read(lambda db: db.get(MessageId, key))  # noqa: B023
            runs[row.first].append(row.sequence - row.first)
            self.settle(key, name, "failed" if error else "delivered", error)
        answer, me = self.exchange.outcomes.answer, self.present[name]
        self.store.write(lambda tx: [answer(tx, me, *places, error) for places in runs.items()])

    def accept(self, key, to):
        outcomes = dict.fromkeys([to] if to else NAMES, ("pending", None))
        if to == "bad reply":
            return None
        message = self.messages.setdefault(key, {"to": to, "outcomes": outcomes})
        if message["to"] != to:
            return None
        message["watcher"] = self.present["me"].id
        for name, outcome in message["outcomes"].items():
            if outcome[0] != "pending":
                self.expected[key, name].append((message["watcher"], *outcome))
        return list(self.messages).index(key) + 1

    def settle(self, key, name, *outcome):
        message = self.messages[key]
        if message["outcomes"].get(name) == ("pending", None):
            message["outcomes"][name] = outcome
            self.expected[key, name].append((message["watcher"], *outcome))

    def check(self):
        told, offered = defaultdict(list), defaultdict(list)
        for notice in self.heard:
            for key in getattr(notice, "ids", ()):
                if isinstance(notice, notices.Reported):
                    for name in notice.to:
                        told[key, name].append((notice.watcher, notice.status, notice.error))
                else:
                    offered[key] += notice.to
        assert told == self.expected
        assert [(key, len(to)) for key, to in offered.items()] == [
            (key, len(message["outcomes"])) for key, message in self.messages.items()
        ]
        for sequence, (key, message) in enumerate(self.messages.items(), 1):
            stored = history.outcomes(self.store, f"{self.project}:{sequence}")
            assert stored.message_id == key
            assert {one.to: (one.status, one.error) for one in stored.outcomes} == message["outcomes"]


@pytest.fixture(scope="module")
def listening(tmp_path_factory):
    opener, heard = Opener(tmp_path_factory.mktemp("runs"), "sqlite"), []
    store = opener()
    for kind in (notices.Joined, notices.Posted, notices.Reported, notices.Left):
        store.listen(kind, heard.append)
    yield store, heard
    opener.close()


@settings(max_examples=150)
@given(st.lists(_steps, max_size=12), st.sampled_from([1, 3, 64]))
def test_each_message_has_its_own_outcomes_and_watcher(listening, steps, longest):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "MAX_MESSAGES", longest)
        trial = Trial(*listening)
        for name, *arguments in steps:
            getattr(trial, f"do_{name}")(*arguments)
    trial.check()


def test_a_long_batch_is_answered_message_by_message(hub):
    project = hub.create_project()
    with Socket(hub) as alice, Socket(hub) as bob:
        alice.hello(project, "alice", features=["batch"])
        bob.hello(project, "bob")
        sent = [frame("bob") for _ in range(150)]
        alice.put(sent)
        assert [bob.get("message")["message"]["messageId"] for _ in sent] == [
            one["messageId"] for one in sent
        ]
        bob.put({"type": "delivery_failed", "messageId": sent[70]["messageId"], "error": "no"})
        bob.put({"type": "delivered", "messageId": sent[71]["messageId"]})
        bob.ws.close()
        told = {one["messageId"]: one["status"] for one in [alice.get("delivery") for _ in sent]}
    expected = ["disconnected"] * 70 + ["failed", "delivered"] + ["disconnected"] * 78
    assert [told[one["messageId"]] for one in sent] == expected
    stored = hub.http.get(f"{hub.url}/v1/outcomes?ref={project}:71").json()
    assert stored["outcomes"] == [{"to": "bob", "status": "failed", "error": "no"}]
