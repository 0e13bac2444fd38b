"""What a member sent in one go: its answers and its messages, stored by one write."""

import logging
from collections import defaultdict
from functools import partial

from meshgate.errors import MessageRejected, Refused, Unavailable
from meshgate.mesh import frames
from meshgate.mesh.draft import Draft
from meshgate.mesh.exchange import Accepted
from meshgate.mesh.history import serialised
from meshgate.mesh.outlet import Outlet
from meshgate.mesh.service import Mesh
from meshgate.storage.rows import Presence
from meshgate.storage.transaction import Tx
from meshgate.storage.window import Window
from meshgate.wire import mesh
from meshgate.wire.json import encode
from meshgate.ws import link

MAX_MESSAGES = 128

log = logging.getLogger("meshgate")


class Batch:
    """A member's messages and acknowledgements that wait for one write."""

    __slots__ = ("_drafts", "_me", "_mesh", "_outlet", "_size", "answers")

    def __init__(self, service: Mesh, me: Presence, outlet: Outlet) -> None:
        # Places, by their run's first sequence and why their delivery failed.
        self.answers: defaultdict[tuple[int, str | None], list[int]] = defaultdict(list)
        self._mesh, self._me, self._outlet = service, me, outlet
        self._drafts: list[Draft] = []
        self._size = 0

    def add(self, send: mesh.Send) -> bool:
        """Says whether the batch is now full."""
        if send.queue or send.auto or send.state:  # these count only with their features
            send.queue = send.queue and self._me.mailbox
            send.auto = send.auto and self._outlet.auto
            send.state = send.state if send.auto else ""
        try:
            self._drafts.append(draft := Draft(self._me.project, self._me.name, send))
            self._size += draft.size
        except Refused as refusal:
            self._outlet.link.send(encode(frames.error(refusal, send.request_id)))
        return len(self._drafts) >= MAX_MESSAGES or self._size >= mesh.MAX_CONTENT_BYTES

    def submit(self, window: Window) -> None:
        if weight := len(self._drafts) + sum(map(len, self.answers.values())):
            needs = [draft.need for draft in self._drafts]
            window.submit(self._write, weight, self._size, self._finished, needs)

    def _write(self, tx: Tx) -> None:
        me, exchange = self._me, self._mesh.exchange
        if tx.get(Presence, (me.project, me.name)) != me:
            raise Unavailable("This presence has ended. Join again, and resend.")
        for (first, error), places in self.answers.items():
            exchange.outcomes.answer(tx, me, first, places, error)
        if self._drafts:
            replies: list[bytes] = []
            tx.after(partial(self._reply, replies))  # ahead of the outcomes of these messages
            replies += map(self._answer, self._drafts, exchange.post_all(tx, me, self._drafts))

    def _answer(self, draft: Draft, result: Accepted | Refused) -> bytes:
        if isinstance(result, Refused):
            return encode(frames.error(result, draft.send.request_id))
        message, recipients = result
        fields = encode(draft.send.request_id), serialised(message, self._outlet.auto), encode(recipients)
        return b'{"type":"accepted","requestId":%b,"message":%b,"recipients":%b}' % fields

    def _reply(self, replies: list[bytes]) -> None:
        self._outlet.frames += replies
        self._mesh.switchboard.touched[self._outlet] = None

    def _finished(self, error: Exception | None) -> None:
        if error is None:
            return
        if not isinstance(error, Refused):
            log.error("A member's messages could not be stored.", exc_info=error)
            error = MessageRejected("The hub could not store the message. Its log says why.")
        self._outlet.link.send(
            *(encode(frames.error(error, draft.send.request_id)) for draft in self._drafts)
        )
        if self.answers:  # leaving settles those outcomes, and the member comes back for its mail
            self._outlet.link.close(link.TRY_LATER, "storage is unavailable")
