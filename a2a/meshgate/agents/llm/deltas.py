"""Joins the deltas of a streamed answer into the assistant message that goes back to the model.

Servers add fields of their own, such as reasoning and signatures, and refuse a later request that lacks
them. So every field is kept, whether or not it is known here.
"""

import json
from typing import Any

from meshgate.agents.llm.conversation import Chat
from meshgate.errors import Failed
from meshgate.wire.text import new_id

MAX_TOOL_CALLS = 64  # in one answer
MAX_ARGUMENT_CHARACTERS = 1 << 20

_BLOCK_TEXTS = {"text", "summary", "thinking"}
_PROSE = {"arguments", "refusal", "reasoning", "reasoning_content", "reasoning_text", *_BLOCK_TEXTS}
_LABELS = {"id", "type", "name", "format", "channel"}  # whole in any delta that has them


class _Text:
    """A string that arrives in pieces."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.length = 0


class Deltas:
    """The deltas of one answer so far."""

    def __init__(self) -> None:
        self._fields: Chat = {"content": []}
        self._calls: list[tuple[object, Chat]] = []  # each with its index

    def add(self, delta: Chat) -> str:
        """Returns the text that `delta` has for the caller."""
        delta.pop("role", None)
        for piece in delta.pop("tool_calls", None) or ():
            self._add_call(piece)
        content = delta.get("content") or []
        blocks = delta["content"] = [{"type": "text", "text": content}] if type(content) is str else content
        text = "".join(block.get("text") or "" for block in blocks if block.get("type") == "text")
        _merge(self._fields, delta)
        return text or delta.get("refusal") or ""

    def message(self) -> Chat:
        message: Chat = {"role": "assistant", **_finished(self._fields)}
        if all(block.keys() == {"type", "text"} for block in message["content"]):
            message["content"] = "".join(block["text"] for block in message["content"])
        if self._calls:
            message["tool_calls"] = [_whole_call(_finished(call)) for _, call in self._calls]
        return message

    def _add_call(self, piece: Chat) -> None:
        """The index may be missing, or the same for all calls. Then a name with a new id begins a call."""
        index, function = piece.pop("index", None), piece.get("function") or {}
        call = next((call for held, call in reversed(self._calls) if held == index), None)
        if call is None or (function.get("name") and _is_another_call(call, piece, index)):
            call = {"function": {"arguments": _Text()}}
            self._calls.append((index, call))
        if not isinstance(function.get("arguments"), str | None):
            function["arguments"] = json.dumps(function["arguments"])
        _merge(call, piece)
        too_long = call["function"]["arguments"].length > MAX_ARGUMENT_CHARACTERS
        if too_long or len(self._calls) > MAX_TOOL_CALLS:
            raise Failed("The model asked for too many tool calls at once, or for too long a one.")


def _is_another_call(call: Chat, piece: Chat, index: object) -> bool:
    return bool(piece["id"] != call.get("id") if piece.get("id") else index is None)


def _whole_call(call: Chat) -> Chat:
    function = {"name": ""} | call["function"]
    return call | {"id": call.get("id") or new_id(), "type": "function", "function": function}


def _merge(into: Chat, delta: Chat) -> None:
    for key, value in delta.items():
        held = into.get(key)
        if isinstance(value, dict):
            into[key] = held if isinstance(held, dict) else {}
            _merge(into[key], value)
        elif isinstance(value, list):
            into[key] = held if isinstance(held, list) else []
            _extend(into[key], value)
        elif key in _LABELS and value is not None:
            into[key] = held or value
        elif isinstance(value, str):
            text = into[key] = held if isinstance(held, _Text) else _Text()
            if value and (key in _PROSE or text.pieces != [value]):  # a signature may be in every delta
                text.pieces.append(value)
                text.length += len(value)
        elif value is not None:
            into[key] = value


def _extend(items: list[Any], pieces: list[Any]) -> None:
    """A block of text or thought comes in many pieces. Any other item is whole, and is kept as it came."""
    for piece in pieces:
        if items and _continues(items[-1], piece):
            _merge(items[-1], piece)
        elif isinstance(piece, dict) and piece.keys() & _BLOCK_TEXTS:
            items.append({})
            _merge(items[-1], piece)
        else:
            items.append(piece)


def _continues(block: object, piece: object) -> bool:
    """A signature ends its block."""
    if not (isinstance(block, dict) and isinstance(piece, dict) and block.keys() & _BLOCK_TEXTS):
        return False
    differs = any(len({block.get(key), piece.get(key)} - {None}) > 1 for key in ("index", "type", "id"))
    return not differs and not _finished(block.get("signature"))


def _finished(value: Any) -> Any:
    if isinstance(value, _Text):
        return "".join(value.pieces)
    if isinstance(value, dict):
        return {key: _finished(item) for key, item in value.items()}
    return [_finished(item) for item in value] if isinstance(value, list) else value
