"""A task that one open request waits for. No other request can fetch it, so it is cancelled with that one."""

from collections.abc import Generator
from contextlib import closing, suppress

from meshgate.control.core import Core
from meshgate.errors import Refused
from meshgate.gateway.access.admission import Call
from meshgate.gateway.tasks import event_log
from meshgate.gateway.tasks.intake import OneOffRequest
from meshgate.wire import a2a
from meshgate.wire.fold import Fold

_NO_HISTORY = a2a.SendConfiguration(history_length=0)


class HeldTask:
    """Sends one message, as `SendMessage` or `SendStreamingMessage` would. `method` names it in the audit."""

    __slots__ = ("_call", "_cancelled", "_operations", "fold", "id")

    def __init__(self, core: Core, call: Call, method: str) -> None:
        self._operations, self._call = core.gateway.operations, call
        self.id = ""  # once it is stored
        self._cancelled = False
        who = call.principal
        core.gateway.stats.request(call.inbound.id, method, who.name, who.origin.source, who.credential)

    def run(self, message: a2a.Message) -> a2a.Task:
        """Waits until the task ends or asks."""
        return self._operations.run_turn(self._call, _request(message), self.accepted)

    def stream(self, message: a2a.Message) -> Generator[list[a2a.StreamResponse], None, None]:
        """Gives the events as they come, each already in `fold`. An empty list is a quiet moment."""
        self.fold = Fold()
        stream = self._operations.stream(self._call, _request(message))
        with closing(stream):
            for items in stream:
                events = [event_log.decode(body) for _, body, _ in items]
                for event in events:
                    self.fold.add(event)
                if not self.id:
                    self.accepted(self.fold.task_id)
                yield events

    def accepted(self, task_id: str) -> None:
        self.id = task_id
        if self._cancelled:
            self.cancel()

    def cancel(self) -> None:
        """From any greenlet, also before the task is stored or after it has ended."""
        self._cancelled = True
        if self.id:
            with suppress(Refused):
                self._operations.cancel(self._call, a2a.TaskRequest(self.id))


def _request(message: a2a.Message) -> a2a.SendMessageRequest:
    """The hub made a new task's message id itself, so only an answer needs the check for repeats."""
    return (a2a.SendMessageRequest if message.task_id else OneOffRequest)(message, _NO_HISTORY)
