"""No callback runs while `join` does, since most of them use the member that it returns."""

import threading

import pytest

from meshgate.client.mesh.remembered import Remembered
from meshgate.errors import SetupError


@pytest.fixture
def mail(join):
    alice = join("alice")
    join("bob").close()
    sent = alice.send("bob", "waiting", queue=True)
    assert sent.wait() == {"bob": "queued"}
    return sent


@pytest.mark.parametrize("callback", ["on_message", "on_presence", "on_change"])
def test_a_slow_join_keeps_its_callbacks_waiting(join, mail, monkeypatch, callback):
    called, early = threading.Event(), []
    monkeypatch.setattr(Remembered, "save", lambda *_: early.append(called.wait(0.3)))
    join("bob", remember=True, **{callback: lambda *_: called.set()})
    assert early == [False]
    assert called.wait(30)


def test_a_join_that_fails_late_leaves_the_mail_in_its_box(join, mail, monkeypatch):
    called = threading.Event()

    def save(*_):
        called.wait(0.3)
        raise SetupError("The disk is full.")

    monkeypatch.setattr(Remembered, "save", save)
    with pytest.raises(SetupError):
        join("bob", remember=True, on_message=lambda _: called.set())
    assert not called.is_set()
    assert join("bob", wait=False).receive().ref == mail.ref
