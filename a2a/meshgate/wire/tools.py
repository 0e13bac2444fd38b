"""Skills as tools: their names and definitions, and `GET /v1/tools` and `POST /v1/tools/<name>`."""

import re
from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import msgspec

from meshgate.wire.a2a import Id, Part
from meshgate.wire.presets import Shape

MAX_TOOL_NAME = 64  # which is what the models' APIs take
INLINE_FILE = {
    "title": "File",
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "text": {"type": "string", "description": "Its content, if that is text."},
        "base64": {"type": "string", "description": "Otherwise its content, in Base64."},
        "mediaType": {"type": "string"},
    },
    "required": ["name"],
    "additionalProperties": False,
}
REQUIRED_FILE = "x-required"  # marks a file that is needed, but not `required`, since it may come as a part
_TASK_ID = {"type": "string", "description": "Only to answer a question: the id of the task that asked."}
_ANSWER = {"type": "string", "description": "Only with the id of a task: the answer to its question."}
_PROMPT_PARAMETERS = {
    "type": "object",
    "properties": {"prompt": {"type": "string", "description": "What to ask the agent."}, "taskId": _TASK_ID},
    "required": ["prompt"],
    "additionalProperties": False,
}


class ToolSpec(Shape):
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any]  # a JSON Schema
    input_type: str = ""  # for a typed skill, the media type of its arguments; the others take a prompt

    @classmethod
    def of_skill(cls, name: str, description: str, typed: tuple[str, dict[str, Any]] | None) -> "ToolSpec":
        """`typed` is the media type and the schema of the skill's arguments, if it has them."""
        if not typed:
            return cls(name, description, _PROMPT_PARAMETERS)
        return cls(name, description, requiring_files(typed[1]), typed[0]).adding(
            taskId=_TASK_ID, taskAnswer=_ANSWER
        )

    def adding(self, **schemas: dict[str, Any]) -> "ToolSpec":
        """With further optional parameters. One whose name the skill uses itself is named `a2a_<name>`."""
        own = self.parameters.get("properties", {})
        more = {f"a2a_{name}" if name in own else name: schema for name, schema in schemas.items()}
        return msgspec.structs.replace(self, parameters=self.parameters | {"properties": own | more})

    def added(self, name: str) -> str:
        """What `adding` has named a parameter."""
        return f"a2a_{name}" if f"a2a_{name}" in self.parameters.get("properties", ()) else name


class ToolList(Shape):
    """The answer to `GET /v1/tools`."""

    tools: list[ToolSpec]


class ToolRequest(Shape, forbid_unknown_fields=True):
    """A call of a skill's tool."""

    prompt: str
    task_id: Id = ""  # continues a remote task that asked a question
    parts: list[Part] = []  # files and data to send with the prompt
    conversation: Id = ""  # calls that give the same one share a remote context

    @property
    def message_parts(self) -> list[Part]:
        return [Part(self.prompt), *self.parts] if self.prompt or not self.parts else self.parts


class ToolResult(Shape):
    """What came of a `ToolRequest`."""

    text: str  # what a model reads
    state: str
    task_id: str = ""
    parts: list[Part] = []  # the files and data that came back


class InlineFile(Shape, forbid_unknown_fields=True):
    """A file within a tool's arguments, as `INLINE_FILE` describes it. No path is ever taken."""

    name: str
    text: str | None = None
    base64: bytes | None = None
    media_type: str = ""

    def __post_init__(self) -> None:
        if (self.text is None) == (self.base64 is None):
            raise ValueError("Expected one of `text` and `base64`")

    @property
    def content(self) -> bytes:
        return (self.text or "").encode() if self.base64 is None else self.base64


def requiring_files(schema: dict[str, Any]) -> dict[str, Any]:
    """A skill's input schema for a caller who can send no file parts."""
    properties = schema.get("properties", {})
    files = {
        name: {key: value for key, value in one.items() if key != REQUIRED_FILE}
        for name, one in properties.items()
        if isinstance(one, dict) and REQUIRED_FILE in one
    }
    if not files:
        return schema
    required = [name for name in properties if name in files or name in schema.get("required", ())]
    return schema | {"properties": properties | files, "required": required}


def tool_names(wishes: Sequence[tuple[str, str]]) -> list[str]:
    """Makes each wanted name valid. Those that then collide end in a digest of their own key."""
    names = [re.sub("[^A-Za-z0-9_-]", "_", wish)[:MAX_TOOL_NAME] for wish, _ in wishes]
    uses = Counter(names)
    return [
        f"{name[: MAX_TOOL_NAME - 9]}_{blake2b(key.encode(), digest_size=4).hexdigest()}"
        if uses[name] > 1
        else name
        for name, (_, key) in zip(names, wishes, strict=True)
    ]
