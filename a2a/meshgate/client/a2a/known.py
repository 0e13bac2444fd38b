"""A remote agent whose card has been read, and what its answers have taught us since."""

import contextlib
import re
from collections.abc import Generator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from meshgate import tracing
from meshgate.client.a2a import large_files
from meshgate.client.a2a.bindings import ClientBinding
from meshgate.client.a2a.follow import OnTask, TaskWatcher
from meshgate.client.a2a.leniency import fallbacks
from meshgate.client.http.request import Deadline
from meshgate.errors import RemoteError
from meshgate.wire import a2a

if TYPE_CHECKING:
    from meshgate.client.a2a.transport import Transport

TaskEvents = Generator[a2a.StreamResponse, None, None]

is_uri = re.compile(r"[!-+\--~]{1,2000}").fullmatch  # visible ASCII but the comma, which separates them


class KnownAgent:
    """A remote agent with its card. `versions` are those to try if `interface` refuses its own."""

    def __init__(
        self,
        transport: "Transport",
        card: a2a.AgentCard,
        interface: a2a.Interface,
        versions: list[str],
        extensions: list[str] | None,
        seconds: float,
    ) -> None:
        transport.credentials.follow(card)
        self.interface, self.files = interface, large_files.routes(transport, card, interface.url, seconds)
        self._transport, self.card, self._versions = transport, card, versions
        self._manner = fallbacks.Manner(interface.protocol_version)
        if extensions is None:
            extensions = [one.uri for one in card.capabilities.extensions if one.required and is_uri(one.uri)]
        self._extensions = ",".join(extensions)
        may_read_more = transport.credentials or not card.skills
        self._has_more = (
            card.capabilities.extended_agent_card and may_read_more and not fallbacks.is_meshgate(card)
        )

    def whole_card(self, deadline: Deadline) -> a2a.AgentCard:
        """Adds the skills of the extended card (§3.1.11). The public card serves if that one is refused."""
        if self._has_more:
            with contextlib.suppress(RemoteError):
                extended = self.binding().call("GetExtendedAgentCard", a2a.Empty(), a2a.AgentCard, deadline)
                self.card.skills = list({one.id: one for one in self.card.skills + extended.skills}.values())
            self._has_more = False
        return self.card

    def binding(self, version: str = "", traceparent: str = "") -> ClientBinding:
        """For one call, since it carries that call's trace context."""
        version = version or self._manner.version
        headers = {"traceparent": parent} if (parent := traceparent or tracing.current()) else {}
        if self._extensions:
            headers["X-A2A-Extensions" if version == "0.3" else "A2A-Extensions"] = self._extensions
        return ClientBinding(self._transport, replace(self.interface, protocol_version=version), headers)

    def watch(self, task_id: str, deadline: Deadline) -> TaskEvents:
        return TaskWatcher(self.binding(), self.card, self._manner.streams, deadline, None).watch(task_id)

    def send(
        self,
        message: a2a.Message,
        deadline: Deadline,
        on_task: OnTask | None,
        *,
        wait: bool = True,
        traceparent: str = "",
    ) -> TaskEvents:
        """A message that was refused unread is sent in another manner, and the one that works is kept."""
        manner, untried = self._manner, set(self._versions)
        first_refusal: RemoteError | None = None
        while True:
            untried.discard(manner.version)
            binding = self.binding(manner.version, traceparent)
            watcher = TaskWatcher(binding, self.card, manner.streams, deadline, on_task)
            if manner.skill:
                message = replace(message, metadata={"skill": manner.skill} | (message.metadata or {}))
            try:
                yield from watcher.send(message) if wait else watcher.begin(message)
                return
            except RemoteError as error:
                if watcher.taken:
                    raise
                first_refusal = first_refusal or error
                if not (another := fallbacks.after(error, manner, self.card, min(untried, default=""))):
                    if error.cause in fallbacks.LACKING:
                        raise first_refusal from None
                    raise
                manner = another
            finally:
                if watcher.taken:
                    self._manner = manner
