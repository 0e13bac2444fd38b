"""What came of a child, in the forms that `turn.start`, `turn.ask` and a remote tool give."""

from dataclasses import dataclass, field
from typing import Any, Self

from meshgate.agents.files import local_files
from meshgate.agents.parts import Ready, data_of, file_parts
from meshgate.agents.runtime.run import Run
from meshgate.client.a2a.result import Result
from meshgate.client.files import File
from meshgate.client.mesh.received import Received
from meshgate.errors import DeliveryFailed, MeshError, Refused, RemoteError, TaskFailed, from_code
from meshgate.wire import conversion, mesh, states
from meshgate.wire.a2a import Part
from meshgate.wire.calls import ChildState
from meshgate.wire.text import now_us
from meshgate.wire.tools import ToolResult
from meshgate.wire.worker import NO_REPLY


@dataclass(frozen=True, slots=True)
class ChildResult(Result, Ready):
    """A `Result` whose files lie on the worker's disk until the turn ends."""

    _files: list[File] = field(default_factory=list, repr=False, compare=False)

    @classmethod
    def of_child(cls, child: ChildState, name: str, run: Run) -> Self:
        """Raises if the child failed, was rejected or was cancelled."""
        result = _checked(child, name)
        fields = result.state, result.parts, child.id, result.context_id, result.status_text, result.task
        return cls(*fields, local_files(result.parts, run))

    @property
    def files(self) -> list[File]:
        return list(self._files)

    @property
    def is_question(self) -> bool:
        """Whether the child waits for `answer`."""
        return self.state in states.INTERRUPTED


class ChildReply(Received, Ready, gc=True):
    """A child's answer as a mesh message. Its text has each data part as a line of JSON.

    It need not be in any project's history. Its `ref` is then the child's id.
    """

    data: list[Any] = []
    task_id: str = ""

    @classmethod
    def of_child(cls, child: ChildState, name: str, run: Run) -> Self:
        assert child.task
        task, result = child.task, _checked(child, name)
        parts = [part for artifact in task.artifacts or () for part in artifact.parts]
        parts += task.status.message.parts if task.status.message else []
        local = local_files(parts, run)
        held = {id(part) for part, file in zip(file_parts(parts), local, strict=True) if file.url is None}
        files = [file for file in local if file.url is None]  # a link is a line of the text
        text, _ = conversion.to_mesh(
            [Part(raw=b"", filename=one.filename) if id(one) in held else one for one in parts]
        )
        if not text.strip():
            if result.state == states.COMPLETED:
                raise DeliveryFailed(f"{name!r} took the message, and the {NO_REPLY}.")
            text = f"The task is {states.plain(result.state)}."
        message = child.message or mesh.Message(
            *(child.id, child.id, run.preset.project, 0),
            *(mesh.Peer(name, ""), mesh.Target("agent", run.preset.name), _described(0), ()),
            created_at=now_us() // 1000,
            auto=True,
            state=result.state,
        )
        message.payload = mesh.Payload("identity", text, len(text.encode()))
        message.attachments = tuple(mesh.Attachment(file.name, _described(file.size)) for file in files)
        return cls(text, message, files, data_of(parts), child.id)


def tool_result(child: ChildState) -> ToolResult:
    """A remote task that failed is a result too. This raises only if the remote could not be used."""
    assert child.task
    if child.tool:
        return child.tool
    error = from_code(child.error, why := Result.of(child.task).status_text or "The call was cancelled.")
    raise error if type(error) is not Refused and child.error != "canceled" else RemoteError(why)


def _checked(child: ChildState, name: str) -> Result:
    assert child.task
    result = Result.of(child.task)
    if result.state not in states.UNSUCCESSFUL:
        return result
    why = result.status_text or "no reason was given"
    error = from_code(child.error, why)
    if isinstance(error, DeliveryFailed | MeshError):
        raise error
    raise TaskFailed(f"{name}'s task ended as {result.state}: {why}", result.state, result)


def _described(size: int) -> mesh.Payload:
    """Says how large a file is. Its content is on the disk."""
    return mesh.Payload("base64", "", size)
