"""One member's socket, from its `hello` to its close."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from meshgate.errors import ClaimRejected, InvalidFrame, Refused, Unavailable
from meshgate.mesh import frames
from meshgate.mesh.batch import Batch
from meshgate.mesh.outlet import Outlet
from meshgate.mesh.run import peer
from meshgate.mesh.service import Mesh
from meshgate.storage.rows import Mail, Presence
from meshgate.storage.transaction import Tx
from meshgate.storage.window import Window
from meshgate.wire import mesh
from meshgate.wire.json import encode
from meshgate.wire.text import new_id, quoted
from meshgate.ws import link

_FATAL_TO_HELLO = ("claim_rejected", "protocol_mismatch")
_JOIN_WEIGHT = 10  # a join costs as much as its project is large, so fewer of them share a commit


class Conversation:
    """Reads one member's frames, and acts on them until its socket closes."""

    __slots__ = ("_credential", "_link", "_may_join", "_me", "_mesh", "_outlet", "_window")

    def __init__(
        self, service: Mesh, socket: link.Link, may_join: Callable[[str], bool], credential: str = ""
    ) -> None:
        self._mesh, self._link, self._may_join = service, socket, may_join
        self._credential = credential
        self._outlet = Outlet(socket)
        self._window = Window(service.store)
        self._me: Presence | None = None

    def run(self) -> None:
        reason: mesh.LeaveReason = "connection_closed"
        try:
            deadline = time.monotonic() + mesh.HELLO_SECONDS
            while not self._me and not self._link.closed:
                self._take(self._link.receive(max(0, deadline - time.monotonic())))
                if not self._me and time.monotonic() >= deadline:
                    self._link.close(link.POLICY, "no hello within 5 seconds")
            while self._me:
                self._take(self._link.receive())
        except link.LinkClosed as closed:
            if closed.reason == link.SILENT:
                reason = "heartbeat_timeout"
        finally:
            if me := self._me:
                self._mesh.switchboard.unplug(me)
                with suppress(Unavailable):
                    leave = self._mesh.exchange.leave_with_others
                    self._mesh.store.write_with_retries(lambda tx: leave(tx, me, reason))

    def _take(self, received: list[str | bytes]) -> None:
        batch = None
        for data in received:
            for frame in frames.read(data, self._link.batch):
                if type(frame) is mesh.Error:
                    self._refuse(frame)
                elif self._me and type(frame) is not mesh.Hello:
                    batch = self._add(batch or Batch(self._mesh, self._me, self._outlet), frame)
                elif not self._greet(frame):
                    return
        if batch:
            batch.submit(self._window)

    def _add(self, batch: Batch, frame: frames.Item) -> Batch | None:
        """Returns the batch, unless that has filled it and it is on its way."""
        if type(frame) is mesh.Delivered:
            self._answer(batch, frame.message_id, None)
        elif type(frame) is mesh.DeliveryFailed:
            self._answer(batch, frame.message_id, frame.error)
        elif type(frame) is mesh.Send and batch.add(frame):
            batch.submit(self._window)
            return None
        return batch

    def _refuse(self, error: mesh.Error) -> None:
        if self._me and error.code in _FATAL_TO_HELLO:
            error.code = InvalidFrame.code
        self._link.send(encode(error))
        if error.code in _FATAL_TO_HELLO:
            self._link.close(link.POLICY, error.code)

    def _greet(self, hello: frames.Item) -> bool:
        """Says whether to read on."""
        if self._me:
            self._refuse(frames.error(InvalidFrame("This socket has said hello already.")))
        elif not isinstance(hello, mesh.Hello):
            request_id = hello.request_id if isinstance(hello, mesh.Send) else None
            self._refuse(frames.error(InvalidFrame("The first frame must be hello."), request_id))
        elif not self._link.closed:
            try:
                self._mesh.store.write(
                    partial(self._claim, hello, self._presence(hello)), weight=_JOIN_WEIGHT
                )
            except Refused as refusal:
                code = link.TRY_LATER if isinstance(refusal, Unavailable) else link.POLICY
                self._link.send(encode(frames.error(refusal)))
                self._link.close(code, refusal.code)
                return False
        return True

    def _presence(self, hello: mesh.Hello) -> Presence:
        if hello.protocol_version != mesh.PROTOCOL_VERSION:
            raise frames.wrong_version()
        mesh.check_name("project name", hello.project, ClaimRejected)
        mesh.check_name("member name", hello.name, ClaimRejected)
        if not self._may_join(hello.project):
            raise ClaimRejected(
                f"This token is not for the project {hello.project!r}. "
                f"Make one with `meshgate token create NAME --project {hello.project}`."
            )
        # Set before the write: one whose outcome is unknown must be undone too.
        self._me = Presence(
            hello.project,
            hello.name,
            new_id(),
            self._mesh.cluster.id,
            "mailbox" in hello.features,
            credential=self._credential,
        )
        return self._me

    def _claim(self, hello: mesh.Hello, me: Presence, tx: Tx) -> None:
        self._mesh.cluster.check_member(tx)
        peers = list(map(peer, tx.live.group(Presence, "project", me.project)))
        mail = self._mesh.exchange.join(tx, me)
        tx.after(partial(self._welcome, hello, me, peers, mail))

    def _welcome(self, hello: mesh.Hello, me: Presence, peers: list[mesh.Peer], mail: list[Mail]) -> None:
        features = [feature for feature in mesh.FEATURES if feature in hello.features]
        claimed = mesh.Claimed(
            mesh.PROTOCOL_VERSION, me.project, peer(me), peers, features if hello.features else None
        )
        self._link.send(encode(claimed))
        self._link.batch = "batch" in features
        self._outlet.auto, self._outlet.mailbox = "auto" in features, me.mailbox
        self._mesh.switchboard.plug(me, self._outlet)
        if mail:
            self._outlet.begin_with(self._mesh.store, mail)

    def _answer(self, batch: Batch, message_id: str, error: str | None) -> None:
        if error is not None and not 1 <= len(error.encode()) <= mesh.MAX_ERROR_BYTES:
            self._refuse(frames.error(InvalidFrame(f"error must have 1 to {mesh.MAX_ERROR_BYTES} bytes.")))
        elif offered := self._outlet.answered(message_id):
            batch.answers[offered[0], error].append(offered[1])
        else:
            self._refuse(frames.error(InvalidFrame(f"No delivery of {quoted(message_id)} is pending here.")))
