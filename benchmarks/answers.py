"""What an A2A answer must say. It reads only the fields that it checks, with no code of the product."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

T = TypeVar("T")

COMPLETED = "TASK_STATE_COMPLETED"


class WrongAnswer(Exception):
    """A figure counts for nothing unless the work was done."""


class _Shape(msgspec.Struct, rename="camel", gc=False):
    pass


class Part(_Shape):
    text: str = ""


class Artifact(_Shape):
    parts: list[Part]

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts])


class Status(_Shape):
    state: str


class Task(_Shape):
    id: str
    status: Status
    artifacts: list[Artifact] = []

    @property
    def text(self) -> str:
        return "".join([artifact.text for artifact in self.artifacts])


class Change(_Shape):
    artifact: Artifact | None = None
    status: Status | None = None
    append: bool = False


class Event(_Shape):
    task: Task | None = None
    status_update: Change = msgspec.field(default_factory=Change)
    artifact_update: Change = msgspec.field(default_factory=Change)


class _Answer(_Shape):
    result: Event


class Got(_Shape):
    """The answer to `GetTask`."""

    result: Task


def expect(got: object, wanted: object, what: str) -> None:
    if got != wanted:
        raise WrongAnswer(f"{what} is {got!r:.300}, not {wanted!r:.300}")


def decoded(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError as error:
        raise WrongAnswer(f"{error}, in {body[:300]!r}") from None


def task_in(body: bytes) -> Task:
    task = decoded(body, _Answer).result.task
    if task is None:
        raise WrongAnswer(f"there is no task in {body[:300]!r}")
    return task


def check_echo(task: Task, text: str) -> None:
    expect((task.status.state, task.text), (COMPLETED, text), "the task")


def events(pieces: Iterable[tuple[float, bytes]]) -> Iterator[tuple[float, Event]]:
    """The events of a stream, each with the time at which its last byte came."""
    rest = b""
    for at, piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        yield from ((at, decoded(line[5:], _Answer).result) for line in lines if line.startswith(b"data:"))


def chunks(pieces: Iterable[tuple[float, bytes]]) -> list[tuple[float, str]]:
    """The chunks of text in a stream, which must have completed."""
    found = list(events(pieces))
    last = found[-1][1].status_update.status if found else None
    expect(last, Status(COMPLETED), "the end of the stream")
    texts: list[tuple[float, str]] = []
    for at, event in found:
        if (chunk := event.artifact_update.artifact) and chunk.text:
            if texts and not event.artifact_update.append:
                expect(chunk.text, "".join([text for _, text in texts]), "the closing chunk")
            else:
                texts.append((at, chunk.text))
    return texts
