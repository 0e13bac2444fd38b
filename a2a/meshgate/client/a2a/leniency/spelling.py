"""Reads a task or an event in the spelling of any A2A version, or in a mix of them.

Each function gives 1.0 ProtoJSON, and leaves what has no plain meaning for `protojson.parse` to refuse.
"""

import base64
from typing import Any, TypeVar, cast

import msgspec

from meshgate.client.a2a.leniency import cards
from meshgate.client.a2a.leniency.cards import Object, bare
from meshgate.wire import a2a, protojson, states, v03

T = TypeVar("T")

_STATES = {states.plain(state).replace("-", ""): state for state in states.ALL} | {
    "cancelled": states.CANCELED,
    "unknown": "TASK_STATE_UNSPECIFIED",
}
_KINDS = {
    "task": "task",
    "message": "message",
    "msg": "message",
    "statusupdate": "statusUpdate",
    "taskstatusupdate": "statusUpdate",
    "artifactupdate": "artifactUpdate",
    "taskartifactupdate": "artifactUpdate",
}
_CONTENTS = ("text", "raw", "url", "data")
_ABOUT_A_PART = {*_CONTENTS, "metadata", "filename", "mediaType", "media_type"}
_FILE_FIELDS = {"fileWithBytes": "bytes", "fileWithUri": "uri", "mime_type": "mimeType"}


def read(value: Any, kind: type[T], *, rest_03: bool = False) -> T:
    """A `StreamResponse` comes back empty if `value` is no kind of event that we know."""
    if kind is a2a.AgentCard:
        return cast(T, cards.read(value))
    try:
        # A data part of 0.3 over REST is valid in 1.0 too, and means something else there.
        if not (rest_03 or (type(value) is dict and "kind" in value)):
            return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        pass
    reader = _Reader(rest_03)
    if kind is a2a.StreamResponse:
        value = reader.event(value)
    elif kind is a2a.Task:
        value = reader.task(value.get("task", value) if type(value) is dict else value)
    elif type(tasks := value.get("tasks") if type(value) is dict else value) is list:
        value = (value if type(value) is dict else {}) | {"tasks": list(map(reader.task, tasks))}
    return protojson.parse(value, kind)


class _Reader:
    def __init__(self, rest_03: bool) -> None:
        self._rest_03 = rest_03

    def event(self, value: Any) -> Any:
        if type(value) is not dict:
            return value
        kind, body = _unwrapped(value)
        match kind:
            case "statusUpdate":
                return {kind: self._update(body)}
            case "artifactUpdate":
                return {kind: self._chunk(body)}
            case "task":
                return {kind: self.task(body)}
        return {kind: self._message(body)} if kind else {}

    def task(self, value: Any) -> Any:
        if type(value) is not dict:
            return value
        task = self._with_status(value) | {"id": _id(value, "id", "taskId", "task_id")}
        if type(artifacts := value.get("artifacts")) is list:
            task["artifacts"] = [self._artifact(one, f"artifact-{n}") for n, one in enumerate(artifacts)]
        if type(history := value.get("history")) is list:
            task["history"] = list(map(self._message, history))
        return task

    def _update(self, value: Object) -> Object:
        return self._with_status(value) | {"taskId": _id(value, "taskId", "task_id", "id")}

    def _chunk(self, value: Object) -> Object:
        given = value.get("artifact")
        artifact = self._artifact(given, "artifact")
        chunk = _common(value) | {"taskId": _id(value, "taskId", "task_id", "id"), "artifact": artifact}
        if type(given) is dict and "append" not in value:
            # Before 0.2 the flag was in the artifact. A chunk with no id names nothing to replace.
            chunk["append"] = given.get("append", not _id(given, "artifactId", "artifact_id", "id"))
        return chunk

    def _with_status(self, value: Object) -> Object:
        status = value.get("status")
        status = {"state": status} if type(status) is str else status
        if type(status) is dict:
            state, said = status.get("state"), status.get("message") or status.get("update")
            when = status.get("timestamp")
            status = {
                "state": _STATES.get(bare(state).removeprefix("taskstate"), state),
                "message": self._message({"parts": [said]} if type(said) is str else said),
                "timestamp": when if type(when) is str else "",
            }
        return _common(value) | {"status": status}

    def _message(self, value: Any) -> Any:
        if type(value) is not dict:
            return value
        parts = value.get("parts", value.get("content", []))
        from_user = value.get("role") == 1 or bare(value.get("role")) in ("user", "roleuser")
        return _common(value) | {
            "messageId": _id(value, "messageId", "message_id", "id"),
            "taskId": _id(value, "taskId", "task_id"),
            "role": "ROLE_USER" if from_user else "ROLE_AGENT",
            "parts": self._parts(parts),
        }

    def _artifact(self, value: Any, default_id: str) -> Any:
        if type(value) is not dict:
            return value
        given = _id(value, "artifactId", "artifact_id", "id")
        parts = self._parts(value.get("parts", value.get("content", value.get("text"))))
        kept = {
            key: value[key] for key in ("name", "description", "metadata", "extensions") if value.get(key)
        }
        return kept | {"artifactId": given or default_id, "parts": parts}

    def _parts(self, value: Any) -> Any:
        parts = [value] if type(value) in (str, dict) else value or []
        return [part for one in parts if (part := self._part(one)) != {}] if type(parts) is list else parts

    def _part(self, value: Any) -> Any:
        """Empty for a part that holds nothing."""
        if type(value) is not dict:
            return {"text": value} if type(value) is str else value
        if len(value) == 2 and value.get("kind") == "text" and type(value.get("text")) is str:
            return {"text": value["text"]}  # nearly every part of 0.3
        if type(value.get("root")) is dict:  # as pydantic dumps the official Python types
            value = value["root"]
        if type(file := value.get("file")) is dict:
            value = value | {"file": {_FILE_FIELDS.get(key, key): item for key, item in file.items()}}
        if self._rest_03 and type(data := value.get("data")) is dict and data.keys() == {"data"}:
            value = value | data
        part = {key: item for key, item in v03.part_in(value).items() if item is not None and key != "type"}
        if self._rest_03 and type(part.get("raw")) is str:
            part["raw"] = _encoded_once(part["raw"], str(part.get("mediaType")))
        if len(filled := [key for key in _CONTENTS if key in part]) > 1:  # unset fields, written as ""
            part = {key: item for key, item in part.items() if key not in filled or item not in ("", {})}
        if filled or not part.keys() <= _ABOUT_A_PART:
            return part
        return {"data": None} if "data" in value and "text" not in value else {}


def _unwrapped(value: Object) -> tuple[str, Object]:
    """The kind of an event and its body: by its label, by the key that wraps it, or by its shape."""
    if kind := _KINDS.get(bare(value.get("kind") or value.get("type"))):
        return kind, value
    if "status" in value and "task" not in value:
        is_update = "artifacts" not in value and ("final" in value or "id" not in value)
        return "statusUpdate" if is_update and value.keys() & {"id", "taskId", "task_id"} else "task", value
    for key, body in value.items():
        if type(body) is dict and (kind := _KINDS.get(bare(key))):
            return kind, body
    if "artifact" in value:
        return "artifactUpdate", value
    return "message" if "parts" in value or {"role", "content"} <= value.keys() else "", value


def _encoded_once(raw: str, media_type: str) -> str:
    """Over 0.3's HTTP+JSON, the official Python server puts a file in base64 twice."""
    try:
        inner = base64.b64decode(raw)
        content = base64.b64decode(inner, validate=True)
        if media_type.startswith("text/"):
            content.decode()  # else the file is a word or a digest, which only looks like base64
        return inner.decode()
    except ValueError:
        return raw


def _common(value: Object) -> Object:
    """Without the labels of other versions, which would send it down the slow path of `protojson`."""
    kept = value | {"contextId": _id(value, "contextId", "context_id", "sessionId")}
    for label in ("kind", "final", "content"):
        kept.pop(label, None)
    return kept


def _id(value: Object, *keys: str) -> Any:
    for key in keys:
        if (found := value.get(key)) is not None:
            return str(found) if type(found) is int else found
    return ""
