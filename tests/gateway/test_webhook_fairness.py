"""The sender shares the event loop, also over events that it has nothing to send for."""

import types

import gevent

from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.webhooks.sender import WebhookSender
from meshgate.storage.rows import Hook


def test_others_run_while_it_passes_over_the_chunks_of_a_03_webhook(monkeypatch):
    store = types.SimpleNamespace(
        live=types.SimpleNamespace(all=lambda _: []), after_each_commit=id, listen=lambda *_: None
    )
    sender = WebhookSender(store, types.SimpleNamespace(leads=False), Followers(store), [])
    other, passed = gevent.spawn(lambda: None), []

    def after(_task, seq, _end):
        passed.append(other.dead)
        return [types.SimpleNamespace(seq=seq + 1, kind="artifact")] if seq < 3 else []

    monkeypatch.setattr(sender, "_after", after)
    assert sender._send(Hook("t", "h", "http://127.0.0.1/", "0.3", "", 0, True)) == (3, None)
    assert passed[-1]
