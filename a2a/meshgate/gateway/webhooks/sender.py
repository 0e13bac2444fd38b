"""Delivers push notifications from the stored outbox: in order for each webhook, and at least once."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

import gevent
from gevent.event import Event as Signal
from msgspec.structs import replace

from meshgate.errors import Unavailable
from meshgate.gateway.tasks import event_log
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.webhooks import configs
from meshgate.gateway.webhooks.connections import Host, Hosts
from meshgate.networks import Network
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.rows import Event, Hook, Task
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import v03
from meshgate.wire.json import encode
from meshgate.wire.text import quoted

TIMEOUT_SECONDS = 15.0
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 300.0
TRIES = 300  # about a day; then what waits for that webhook is given up
TRIES_WHEN_REFUSED = 3  # for an answer that says not to send this again
ROUND_SECONDS = 1.0  # of sending, for each commit; a hub that dies sends that much again
LOOK_SECONDS = 0.01  # so that a long outbox is not gone through at every commit
_PAGE_EVENTS = 50
_WORTH_RETRYING = (401, 403, 404, 408, 425, 429)

logger = logging.getLogger("meshgate")


class Fault(NamedTuple):
    """Why an event did not get through."""

    why: str
    final: bool = False  # the receiver has refused the event for good


class WebhookSender:
    """Runs one sender for each webhook that has events due. Of several hubs, only the leader sends."""

    def __init__(self, store: Store, cluster: Cluster, followers: Followers, networks: list[Network]) -> None:
        self._store, self._cluster, self._networks = store, cluster, networks
        self._busy: set[tuple[str, str]] = set()
        self._paused: dict[Signal, Hook] = {}
        self._followers, self._hosts = followers, Hosts()
        self._due = store.live.all(Hook)
        self._changed = Signal()
        store.after_each_commit(self._committed)

    def _committed(self) -> None:
        if self._due or self._paused:
            self._changed.set()

    def look(self) -> None:
        """Starts a sender for each webhook that has events due, then waits for the next commit."""
        self._changed.clear()
        began = time.monotonic()
        if self._cluster.leads:
            for key in {(hook.task, hook.id) for hook in self._due} - self._busy:
                self._busy.add(key)
                gevent.spawn(self._send_all, key)
        for signal, hook in self._paused.items():
            if not self._is_current(hook):
                signal.set()
        gevent.sleep(LOOK_SECONDS + 20 * (time.monotonic() - began))
        self._changed.wait()

    def _is_current(self, hook: Hook) -> bool:
        """Whether it has been neither deleted nor replaced."""
        return self._store.live.get(Hook, (hook.task, hook.id)) == hook

    def _pause(self, hook: Hook, seconds: float) -> None:
        """A configuration that has been mended does not wait out the back-off of the old one."""
        signal = Signal()
        self._paused[signal] = hook
        if self._is_current(hook):
            signal.wait(seconds)
        del self._paused[signal]

    def _send_all(self, key: tuple[str, str]) -> None:
        tries = 0
        try:
            while self._cluster.leads and (hook := self._store.live.get(Hook, key)):
                try:
                    tries = self._round(hook, tries)
                except Unavailable:
                    gevent.sleep(1)
        finally:
            self._busy.remove(key)

    def _round(self, hook: Hook, tries: int) -> int:
        """Sends for a while, and records how far it came. Returns how often the next event has now failed."""
        sent, fault = self._send(hook)
        if fault and self._is_current(hook):
            tries = tries if sent == hook.sent else 0
            if tries + 1 < (TRIES_WHEN_REFUSED if fault.final else TRIES):
                if sent > hook.sent:
                    self._record(hook, sent)
                hook = replace(hook, sent=sent)
                self._pause(hook, min(FIRST_PAUSE_SECONDS * 2 ** min(tries, 20), LONGEST_PAUSE_SECONDS))
                return tries + 1 if self._is_current(hook) else 0
            logger.warning("task=%s webhook %s was given up: %s", hook.task, quoted(hook.id), fault.why)
            sent = sent + 1 if fault.final else event_log.committed(self._store, hook.task).seq
        self._record(hook, sent)
        return 0

    def _record(self, hook: Hook, sent: int) -> None:
        self._store.write_with_retries(lambda tx: _advance(tx, hook, sent))

    def _send(self, hook: Hook) -> tuple[int, Fault | None]:
        """The last event that got through, and what kept the next from it."""
        sent, end = hook.sent, time.monotonic() + ROUND_SECONDS
        addresses: list[str] = []
        with self._hosts.using(hook.url) as host:
            for event in self._events(hook.task, sent, end):
                if not (body := self._body(hook, event)):
                    gevent.sleep(0)  # reading SQLite does not let anything else run
                elif fault := self._post(hook, body, host, addresses):
                    return sent, fault
                sent = event.seq
                if time.monotonic() > end:
                    break
        return sent, None

    def _events(self, task_id: str, seq: int, end: float) -> Iterator[Event]:
        while events := self._after(task_id, seq, end):
            yield from events
            seq = events[-1].seq

    def _after(self, task_id: str, seq: int, end: float) -> list[Event]:
        """While the task runs, it waits for the next events until `end`."""
        with self._followers.follow(task_id) as follower:
            follower.after = seq
            events = self._store.read(partial(event_log.following, task_id, seq, _PAGE_EVENTS))
            if events or not self._store.live.get(Task, task_id):
                return events
            with suppress(Unavailable):  # the hub is stopping, and what was sent is still to be recorded
                return follower.take(max(end - time.monotonic(), 0))
        return []

    def _body(self, hook: Hook, event: Event) -> bytes:
        if event.kind == "message":
            return b""
        if hook.version == "1.0":
            return bytes(event.body)
        if event.kind not in ("status", "settled"):  # 0.3 gets the whole task, so not at every chunk
            return b""
        task = event_log.load(
            self._store, event_log.committed(self._store, hook.task), through=event.seq
        ).task()
        return encode(v03.result_out("GetTask", task))

    def _post(self, hook: Hook, body: bytes, host: Host, addresses: list[str]) -> Fault | None:
        """`addresses` are this round's: looked up at its first event, less those that take no connection."""
        import urllib3

        why = "its address is not one that webhooks may have"
        with host.turn(hook.url), gevent.Timeout(TIMEOUT_SECONDS, False):
            try:
                if not addresses:
                    addresses += configs.addresses(
                        urlsplit(hook.url).hostname or "", hook.caller, self._networks
                    )
                # This may have waited long, so the webhook is looked at again.
                while addresses and self._cluster.leads and self._is_current(hook):
                    why = "no answer came"
                    with suppress(urllib3.exceptions.NewConnectionError):
                        status = host.post(addresses[0], hook, body)
                        refused = status < 500 and status not in _WORTH_RETRYING
                        return None if 200 <= status < 300 else Fault(f"HTTP {status}", refused)
                    del addresses[0]
            except (OSError, urllib3.exceptions.HTTPError) as error:
                why = type(error).__name__
        return Fault(why)


def _advance(tx: Tx, seen: Hook, sent: int) -> None:
    if hook := tx.get(Hook, (seen.task, seen.id)):
        task, sent = tx.get(Task, hook.task), max(sent, hook.sent)
        tx.put(replace(hook, sent=sent, due=bool(task and task.seq > sent)))
