"""What came of a task."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from msgspec import UNSET

from meshgate.client.a2a.leniency import output
from meshgate.client.files import File
from meshgate.errors import RemoteError, TaskFailed
from meshgate.wire import states
from meshgate.wire.a2a import Message, Part, Task, text_of

FileOf = Callable[[Part], File]


@dataclass(frozen=True, slots=True)
class Result:
    """A remote task's state and answer, or a direct reply."""

    state: str
    parts: list[Part]  # the answer, or the open question
    task_id: str = ""
    context_id: str = ""
    status_text: str = ""  # the question, or why it failed
    task: Task | None = None  # None for a direct reply
    _: KW_ONLY
    error: RemoteError | None = None  # from `map`: why the call itself failed
    _file_of: FileOf = field(default=File.from_part, repr=False, compare=False)

    @classmethod
    def of(cls, answer: Task | Message, file_of: FileOf = File.from_part) -> Self:
        if isinstance(answer, Message):
            parts = output.visible(answer.parts)
            return cls(states.COMPLETED, parts, answer.task_id, answer.context_id, _file_of=file_of)
        parts, status = output.answer(answer), answer.status
        said = text_of(output.visible(status.message.parts)) if status.message else ""
        if not said and status.state in states.SETTLED and status.state != states.COMPLETED:
            said = text_of(output.from_history(answer))
        return cls(status.state, parts, answer.id, answer.context_id, said, answer, _file_of=file_of)

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def data(self) -> list[Any]:
        return [part.data for part in self.parts if part.data is not UNSET]

    @property
    def files(self) -> list[File]:
        return [self._file_of(part) for part in self.parts if part.raw is not None or part.url is not None]

    def check(self) -> Self:
        """Raises `TaskFailed` if the task failed, was rejected or was cancelled; or raises `error`."""
        if self.error:
            raise self.error
        if self.state in states.UNSUCCESSFUL:
            reason = self.status_text or "no reason was given"
            raise TaskFailed(f"The task ended as {self.state}: {reason}", self.state, self)
        return self
