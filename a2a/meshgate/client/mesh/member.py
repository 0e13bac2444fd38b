"""One name in one project."""

import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self

from meshgate import tracing
from meshgate.client.files import File, FileLike
from meshgate.client.mesh.attachments import AttachmentFolder, packed
from meshgate.client.mesh.callbacks import CallbackQueue, MessagePump
from meshgate.client.mesh.connection import HubSocket
from meshgate.client.mesh.inbox import Inbox
from meshgate.client.mesh.outbox import WAIT_SECONDS, MemberOutbox, Sent
from meshgate.client.mesh.presence import Dispatcher, PresenceChange
from meshgate.client.mesh.received import Received
from meshgate.client.mesh.remembered import LastJoin, Remembered
from meshgate.client.mesh.tools import mesh_tools
from meshgate.client.tools import Tool
from meshgate.errors import BadRequest, MeshgateError, MessageRejected, NotConnected, Timeout
from meshgate.wire import mesh
from meshgate.wire.json import encode
from meshgate.wire.presets import Profile
from meshgate.wire.text import now_us

if TYPE_CHECKING:
    from meshgate.client.hub import Hub

ANSWER_SECONDS = 60.0
_CLOSE_SECONDS = 5.0
_STATUS_SECONDS = 2.0

Files = Iterable[FileLike] | FileLike


class Member:
    """Made by `Hub.join`. It reconnects by itself, and is safe to share between threads."""

    def __init__(
        self,
        hub: "Hub",
        project: str,
        name: str,
        *,
        on_message: Callable[[Received], object] | None,
        on_presence: Callable[[PresenceChange], object] | None,
        on_delivery: Callable[[mesh.Delivery], object] | None,
        on_change: Callable[[], object] | None,
        remembered: Remembered | None,
        reconnect_ms: float,
        attachments_dir: str | os.PathLike[str] | None,
        inbox_size: int,
        acknowledge: Literal["arrived", "taken"],
        wait: bool,
    ) -> None:
        if not (reconnect_ms > 0 and inbox_size > 0 and acknowledge in ("arrived", "taken")):
            raise BadRequest("reconnect_ms and inbox_size are above 0, and acknowledge is arrived or taken.")
        self.hub = hub
        self.project = mesh.check_name("project name", project)
        self.name = mesh.check_name("member name", name)
        self._remembered = remembered
        self._projects: list[str] = []
        self._ids = map(f"{now_us() // 1000:x}{os.urandom(8).hex()}-{{:06x}}".format, itertools.count())
        self._folder = AttachmentFolder(attachments_dir)
        self._outbox = MemberOutbox()
        late = acknowledge == "taken" or on_message is not None
        self._inbox = Inbox(self._folder, self._outbox.answer, size=inbox_size, late=late)
        joined = self._joined = threading.Event()
        listener = self._presence = Dispatcher(name, self._inbox, self._outbox, CallbackQueue(joined))
        listener.on_presence, listener.on_delivery, listener.on_change = on_presence, on_delivery, on_change
        self._pump = on_message and MessagePump(self._inbox, self._presence.activity, on_message, joined)
        hello = mesh.Hello(mesh.PROTOCOL_VERSION, project, name, list(mesh.FEATURES))
        self._connection = HubSocket(hub.api, hello, listener, reconnect_ms / 1000)
        self._connection.start(wait=wait)
        try:
            if remembered:
                remembered.save(LastJoin(project, name))
        except MeshgateError:
            self.close()
            raise
        joined.set()

    def __repr__(self) -> str:
        return f"Member({self.project!r}, {self.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Received]:
        """Ends when the membership is closed."""
        with suppress(NotConnected):
            while True:
                yield self.receive(None)

    # Sending

    def send(
        self,
        to: str,
        text: str,
        *,
        files: Files = (),
        reply_to: str | None = None,
        queue: bool = False,
        auto: bool = False,
        skill: str = "",
        message_id: str | None = None,
        wait: bool = True,
        timeout: float | None = WAIT_SECONDS,
    ) -> Sent:
        """Returns once the hub has stored it; or at once without `wait`, so that many can be in flight.

        With `queue`, the hub keeps it until the recipient takes it, even if they are away.
        `auto` marks an automatic reply, which no agent answers. `skill` names one of an agent's skills.
        """
        sent = self._post(_direct(to), text, files, reply_to, message_id, wait, queue, auto, skill)
        return self._accepted(sent, timeout) if wait else sent

    def broadcast(
        self,
        text: str,
        *,
        files: Files = (),
        reply_to: str | None = None,
        message_id: str | None = None,
        wait: bool = True,
        timeout: float | None = WAIT_SECONDS,
    ) -> Sent:
        """Like `send`, to everyone who is present."""
        sent = self._post(_EVERYONE, text, files, reply_to, message_id, wait)
        return self._accepted(sent, timeout) if wait else sent

    def reply(self, message: Received, text: str, **options: Any) -> Sent:
        """Answers a message, so that an `ask` for it returns. The options are those of `send`."""
        return self.send(message.sender, text, reply_to=message.ref, **options)

    def ask(
        self,
        to: str,
        text: str,
        *,
        files: Files = (),
        reply_to: str | None = None,
        queue: bool = False,
        skill: str = "",
        message_id: str | None = None,
        timeout: float | None = ANSWER_SECONDS,
    ) -> Received:
        """Sends, then waits for the reply to it. Raises `TaskFailed` if that reports a failed task."""
        began = time.monotonic()
        sent = self._post(
            _direct(to), text, files, reply_to, message_id, True, queue, skill=skill, asking=True
        )
        self._accepted(sent, timeout)
        reply = self._outbox.reply_to(sent, None if timeout is None else began + timeout - time.monotonic())
        if not reply:
            raise Timeout(f"{to} did not answer {sent.ref} within {timeout:g} s. It may yet: see the inbox.")
        return self._inbox.settle(reply).check()

    # Receiving

    def receive(self, timeout: float | None = ANSWER_SECONDS) -> Received:
        """The next message. Raises `Timeout` if none comes."""
        if self._pump:
            raise BadRequest("This member's messages go to on_message. Join without it to use receive.")
        message = self._inbox.take(timeout)
        if not message:
            raise Timeout(f"No message came for {self.name} within {timeout:g} s.")
        return self._inbox.settle(message)

    def peek(self) -> list[Received]:
        """The messages that wait here, without taking any."""
        return self._inbox.peek()

    def history(
        self,
        *,
        before: str | None = None,
        after: str | None = None,
        limit: int = 50,
        sender: str | None = None,
        search: str | None = None,
    ) -> list[Received]:
        """A page of the project's messages, oldest first. With no cursor, the newest."""
        page = self.hub.page(
            self.project, before=before, after=after, limit=limit, sender=sender, search=search
        )
        return [Received.of(message, self._folder) for message in page]

    # The membership

    @property
    def connected(self) -> bool:
        return self._presence.presence_id is not None

    @property
    def ended(self) -> bool:
        """Whether it was closed, or a refused claim has stopped it."""
        return self._presence.ended

    @property
    def error(self) -> MeshgateError | None:
        """Why it is not connected."""
        return self._presence.error

    def peers(self) -> list[str]:
        """The other members' names, sorted; none while the hub is away."""
        return self._presence.names()

    def status(self) -> dict[str, Any]:
        """It answers also while the hub is down, with the projects that it saw last."""
        if self.connected:
            with suppress(MeshgateError):
                self._projects = [project.name for project in self.hub.projects(timeout=_STATUS_SECONDS)]
        presence_id, peers = self._presence.presence_id, self.peers()
        return {
            "connected": presence_id is not None,
            "project": self.project,
            "name": self.name,
            "presenceId": presence_id,
            "peers": peers,
            "projects": self._projects,
            "activity": self._presence.activity.states(self.name, peers, time.monotonic()),
        }

    def tools(self, folders: Iterable[str | os.PathLike[str]] | None = None) -> dict[str, Tool]:
        """`a2a_peers`, `a2a_message` and `a2a_history`. A model may attach only files under `folders`."""
        return mesh_tools(_ForModels(self), folders)

    def close(self) -> None:
        """Leaves, after a short wait for the running callback and for sends in flight."""
        reason = NotConnected(f"{self.name} has left {self.project}. Join again.")
        self._inbox.stop(reason)
        self._joined.set()
        if self._pump:
            self._pump.finish(_CLOSE_SECONDS)
        self._inbox.flush()
        self._outbox.drain(_CLOSE_SECONDS)
        self._presence.ended = True
        self._connection.close(_CLOSE_SECONDS)
        self._outbox.dropped(reason)
        self._folder.close()

    def disconnect(self) -> None:
        """Closes, and forgets the remembered connection."""
        self.close()
        if self._remembered:
            self._remembered.forget()

    def _post(
        self,
        target: mesh.Target,
        text: str,
        files: Files,
        reply_to: str | None,
        message_id: str | None,
        now: bool,
        queue: bool = False,
        auto: bool = False,
        skill: str = "",
        asking: bool = False,
    ) -> Sent:
        payload, attachments = packed(text, files)
        if reply_to is not None:
            mesh.parse_ref(reply_to, MessageRejected)
        key = (
            next(self._ids)
            if message_id is None
            else mesh.check_name("messageId", message_id, MessageRejected)
        )
        queue = queue and "mailbox" in self._presence.features
        auto = auto and "auto" in self._presence.features
        frame = encode(
            mesh.Send(
                key, key, target, payload, attachments, reply_to, queue, auto, "", skill, tracing.current()
            )
        )
        return self._outbox.add(key, target.name or None, frame, now, asking, queue)

    def _accepted(self, sent: Sent, timeout: float | None) -> Sent:
        """A caller who is told that a send failed must not see it go out later."""
        try:
            return sent.accepted(timeout)
        except Timeout:
            if refusal := self._outbox.withdraw(sent, timeout or 0, self.error):
                raise refusal from None
            return sent


class _ForModels:
    """A member as a `ToolMember`. A model is told when the hub is away, not that nobody is there."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self.history = member.history

    def peers(self) -> list[str]:
        if not self._member.connected:
            raise NotConnected(str(self._member.error or "Still connecting to the hub. Try again."))
        return self._member.peers()

    def profiles(self) -> list[Profile]:
        return self._member.hub.profiles(self._member.project)

    def tell(
        self,
        to: str | None,
        text: str,
        files: Sequence[File],
        reply_to: str | None,
        message_id: str | None,
        skill: str = "",
    ) -> tuple[str, list[str]]:
        send = (
            functools.partial(self._member.send, to, queue=True, skill=skill)
            if to
            else self._member.broadcast
        )
        sent = send(text, files=files, reply_to=reply_to, message_id=message_id)
        return sent.ref, sent.recipients


_EVERYONE = mesh.Target("project")


@functools.lru_cache(maxsize=1024)
def _direct(name: str) -> mesh.Target:
    return mesh.Target("agent", mesh.check_name("member name", name, MessageRejected))
