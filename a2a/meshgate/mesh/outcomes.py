"""What becomes of each message for each recipient, as writes, and who is told."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Protocol

from msgspec.structs import replace

from meshgate.mesh import mailboxes
from meshgate.mesh.draft import Cause
from meshgate.storage import notices
from meshgate.storage.rows import MARKS, UNANSWERED, Delivery, Mail, Presence
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh

_PENDING = MARKS["pending"]


class Answerer(Protocol):
    """Answers for the presences of one kind that have no socket."""

    def check_room(self, tx: Tx, me: Presence, sender: Presence) -> None:
        """Refuses a direct message before it is stored, if it could not be taken."""

    def receive(self, tx: Tx, me: Presence, message: mesh.Message, cause: Cause) -> None:
        """Takes a message, or raises `Refused`."""

    def undelivered(self, tx: Tx, me: Presence, sequence: int, why: str) -> None:
        """Learns that a message which it sent will not arrive, or will get no answer."""


class OutcomeLog:
    """Records and reports outcomes. A message is named by its run's first sequence and its place there."""

    def __init__(self, answerers: Mapping[str, Answerer]) -> None:
        self._answerers = answerers

    def answer(self, tx: Tx, me: Presence, first: int, places: Sequence[int], error: str | None) -> None:
        """A recipient has taken these messages; or, with `error`, failed to."""
        delivery = tx.get(Delivery, (me.project, first))
        marks = delivery.marks.get(me.name) if delivery else None
        if delivery and marks and (places := [place for place in places if marks[place] in UNANSWERED]):
            self._settle(tx, delivery, [me.name], places, "delivered" if error is None else "failed", error)

    def give_up_on(self, tx: Tx, project: str, names: set[str], hub_lost: bool) -> None:
        """They have left. Those with the same marks are settled together, since a broadcast's row is large.

        If it was their hub that went, they may have the messages, and come back to answer.
        """
        for delivery in list(tx.live.group(Delivery, "project", project)):
            alike = defaultdict(list)
            for name in delivery.marks.keys() & names:
                alike[delivery.marks[name]].append(name)
            for marks, some in alike.items():
                if places := [place for place, mark in enumerate(marks) if mark == _PENDING]:
                    status: mesh.Status = "queued" if delivery.mail else "disconnected"
                    delivery = self._settle(tx, delivery, sorted(some), places, status, final=not hub_lost)

    def expire_mail(self, tx: Tx, limit: int = 500) -> None:
        for mail in tx.find(Mail, expires__lt=tx.now(), order="expires", limit=limit):
            self._settle(tx, tx.need(Delivery, (mail.project, mail.sequence)), [mail.name], [0], "expired")

    def tell(self, tx: Tx, delivery: Delivery, place: int, watcher: str) -> None:
        """Tells a presence the outcomes of one message: now those that are known, and later the rest."""
        if delivery.open:
            tx.put(replace(delivery, watchers=delivery.watchers | {place: watcher}))
        for one in delivery.outcomes(place):
            if one.status != "pending":
                tx.notify(notices.Reported(watcher, [delivery.ids[place]], [one.to], one.status, one.error))

    def _settle(
        self,
        tx: Tx,
        delivery: Delivery,
        names: list[str],
        places: Sequence[int],
        status: mesh.Status,
        error: str | None = None,
        final: bool = True,
    ) -> Delivery:
        """The named recipients have the same marks so far."""
        letters, errors, mark = list(delivery.marks[names[0]]), delivery.errors, MARKS[status]
        for place in places:
            letters[place] = mark
        marks = delivery.marks | dict.fromkeys(names, "".join(letters))
        if error is not None:
            errors = errors | {name: errors.get(name, {}) | dict.fromkeys(places, error) for name in names}
        self._report(tx, delivery, names, places, status, error, final)
        return tx.put(replace(delivery, marks=marks, errors=errors, open=_PENDING in "".join(marks.values())))

    def _report(
        self,
        tx: Tx,
        delivery: Delivery,
        names: list[str],
        places: Sequence[int],
        status: mesh.Status,
        error: str | None,
        final: bool,
    ) -> None:
        sender = tx.get(Presence, (delivery.project, delivery.sender))
        if delivery.mail and status != "queued":
            mailboxes.remove(tx, delivery.project, names[0], delivery.first)
        if final and sender and sender.kind and status not in ("delivered", "queued"):
            why = f"{names[0]!r} did not take the message: {(error or status).removesuffix('.')}."
            for place in places:
                tx.later(self._answerers[sender.kind].undelivered, sender, delivery.first + place, why)
        back = sender.id if delivery.mail and sender and sender.mailbox else ""  # on whichever socket
        for watcher, some in groupby(places, delivery.watchers.get):
            ids = [delivery.ids[place] for place in some]
            tx.notify(notices.Reported(back or watcher or delivery.watcher, ids, names, status, error))
