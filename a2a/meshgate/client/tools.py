"""A tool for a model, and the tools that stand for remote skills."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import msgspec

from meshgate.client.a2a.result import Result
from meshgate.client.files import File, FileLike
from meshgate.errors import BadRequest, Canceled, MeshgateError
from meshgate.wire import json
from meshgate.wire.a2a import Id, Part
from meshgate.wire.tools import ToolRequest, ToolResult, ToolSpec

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Tool:
    """Call it with keyword arguments. It returns text, or raises a `MeshgateError`."""

    name: str
    description: str
    parameters: dict[str, Any] = field(repr=False)  # a JSON Schema
    run: Callable[[dict[str, Any]], str] = field(repr=False)

    def __call__(self, /, **arguments: Any) -> str:
        return self.run(arguments)

    def answer(self, arguments: str | Mapping[str, Any]) -> str:
        """Runs a model's call, whose arguments may be JSON text. A failure is text too, for it to read."""
        try:
            given = json.decode(arguments.encode() or b"{}") if isinstance(arguments, str) else arguments
            return self.run(checked(given, dict[str, Any]))
        except Canceled:
            raise
        except MeshgateError as error:
            return f"Error: {error}"

    def for_openai(self) -> dict[str, Any]:
        """An item of `tools` in the Chat Completions API."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    def for_anthropic(self) -> dict[str, Any]:
        """An item of `tools` in the Messages API."""
        return {"name": self.name, "description": self.description, "input_schema": self.parameters}


def checked(arguments: object, shape: type[T]) -> T:
    """Models write null for what they mean to leave out, and numbers as text."""
    if isinstance(arguments, Mapping):
        arguments = {name: value for name, value in arguments.items() if value is not None}
    try:
        return msgspec.convert(arguments, shape, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest(f"The arguments do not fit the tool's schema: {error}.") from None


class ToolText(str):
    """What a remote skill said, with all else that came back."""

    state: str
    task_id: str
    files: list[File]
    data: list[Any]

    @classmethod
    def of(cls, answer: ToolResult) -> Self:
        text, result = cls(answer.text), Result(answer.state, answer.parts)
        text.state, text.task_id = answer.state, answer.task_id
        text.files, text.data = result.files, result.data
        return text


class _SkillCall(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    prompt: str
    task_id: Id = ""
    data: Any = None


class _TypedCall(msgspec.Struct, rename="camel"):
    task_id: Id = ""
    task_answer: str = ""


def request_for(spec: ToolSpec, arguments: Mapping[str, Any]) -> ToolRequest:
    """What a call of a skill's tool sends. The arguments of a typed skill are for that skill to check."""
    if not spec.input_type:
        wanted = checked(arguments, _SkillCall)
        return ToolRequest(
            wanted.prompt, wanted.task_id, [] if wanted.data is None else [Part(data=wanted.data)]
        )
    own = dict(arguments)
    ours = checked({name: own.pop(spec.added(name), None) for name in ("taskId", "taskAnswer")}, _TypedCall)
    if ours.task_answer and not ours.task_id:
        raise BadRequest(f"{spec.added('taskAnswer')} needs {spec.added('taskId')}, the task that asked.")
    parts = [Part(data=own, media_type=spec.input_type)] if own or not ours.task_answer else []
    return ToolRequest(ours.task_answer, ours.task_id, parts)


def remote_tool(spec: ToolSpec, call: Callable[[str, ToolRequest], ToolResult]) -> Tool:
    """A tool that returns `ToolText`. `call` takes the tool's name and the request to the hub.

    From Python it also takes `task_id`, `files`, and with a prompt `data`. Files are `File` or `Path` objects
    and never strings, so that nothing a model writes can name one.
    """

    def run(arguments: dict[str, Any]) -> ToolText:
        given, own = dict(arguments), spec.parameters.get("properties", {})
        if "task_id" in given and "task_id" not in own:
            given[spec.added("taskId")] = given.pop("task_id")
        files = [] if "files" in own else _file_parts(given.pop("files", None) or ())
        request = request_for(spec, given)
        request.parts = files + request.parts
        return ToolText.of(call(spec.name, request))

    return Tool(spec.name, spec.description, spec.parameters, run)


def _file_parts(files: Iterable[FileLike]) -> list[Part]:
    if not isinstance(files, list | tuple) or not all(
        isinstance(file, File) or hasattr(file, "__fspath__") for file in files
    ):
        raise BadRequest("files takes a list of File or pathlib.Path objects, and only from Python.")
    return [File.of(file).to_part() for file in files]
