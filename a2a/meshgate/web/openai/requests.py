"""A request for a chat completion, and the A2A messages that it stands for."""

import base64
import mimetypes
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

import msgspec

from meshgate.errors import BadRequest
from meshgate.wire import a2a
from meshgate.wire.protojson import explain
from meshgate.wire.text import new_id

MAX_PIECES = 10_000  # messages and their parts, together
_INSTRUCTING = ("system", "developer")
_ROLES: dict[str, a2a.Role] = {"user": "ROLE_USER", "assistant": "ROLE_AGENT"}


class _Image(msgspec.Struct):
    url: str


class _Audio(msgspec.Struct):
    data: str
    format: Literal["wav", "mp3"]


class _Document(msgspec.Struct):
    file_data: str | None = None
    filename: str | None = None


class _Content(msgspec.Struct):
    """One part of a message. It has the field that its type names."""

    type: Literal["text", "refusal", "image_url", "input_audio", "file"]
    text: str | None = None
    refusal: str | None = None
    image_url: _Image | str | None = None
    input_audio: _Audio | None = None
    file: _Document | None = None


class _ChatMessage(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Content] | None = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class ChatRequest(msgspec.Struct):
    """The fields that mean something to an agent. Those that steer a model, and `tools`, are ignored."""

    model: str
    messages: list[_ChatMessage]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    metadata: dict[str, Any] | None = None
    n: Literal[1] | None = None

    @classmethod
    def parse(cls, value: Any) -> "ChatRequest":
        try:
            request = msgspec.convert(value, cls)
        except msgspec.ValidationError as error:
            what, field = explain(error)
            what = "an agent gives one answer, so leave it out" if field == "n" else what
            raise BadRequest(f"{field or 'The body'}: {what}.", field=field) from None
        parts = sum(len(one.content) for one in request.messages if isinstance(one.content, list))
        if len(request.messages) + parts > MAX_PIECES:
            why = f"messages: has more than {MAX_PIECES:,} messages and parts. Leave out the oldest."
            raise BadRequest(why, field="messages")
        return request

    def turn(self) -> tuple[a2a.Message, list[a2a.Message]]:
        """The last message, and the user's and the assistant's before it."""
        said = [(place, one) for place, one in enumerate(self.messages) if one.role not in _INSTRUCTING]
        if not said or said[-1][1].role != "user":
            raise BadRequest("messages: the last must be the user's.", field="messages")
        place, last = said.pop()
        if not (parts := _parts(last, place, contents=True)):
            field = f"messages[{place}].content"
            raise BadRequest(f"{field}: is required.", field=field)
        history = [
            a2a.Message(str(place), _ROLES[one.role], earlier)
            for place, one in said
            if one.role in _ROLES and (earlier := _parts(one, place, contents=False))
        ]
        return a2a.Message(new_id(), "ROLE_USER", parts, metadata=self.metadata), history

    def instructions(self) -> str:
        """The text of the system and developer messages."""
        return "\n".join(
            a2a.text_of(_parts(one, place, contents=False))
            for place, one in enumerate(self.messages)
            if one.role in _INSTRUCTING
        )


def _parts(message: _ChatMessage, place: int, *, contents: bool) -> list[a2a.Part]:
    """Without `contents`, a file is only its name, as in any turn's history."""
    if isinstance(message.content, str):
        return [a2a.Part(message.content)]
    return [
        _part(one, f"messages[{place}].content[{number}].{one.type}", number + 1, contents)
        for number, one in enumerate(message.content or ())
    ]


def _part(content: _Content, field: str, number: int, contents: bool) -> a2a.Part:
    name = ""
    match getattr(content, content.type):
        case str(text) if content.type != "image_url":
            return a2a.Part(text)
        case str(source) | _Image(source):
            stem = "image"
            if not source[:8].lower().startswith(("data:", "http://", "https://")):
                raise BadRequest(f"{field}: give a data:, http or https URL.", field=field)
            if source[:5].lower() != "data:":
                media_type = _media_type_of(source.partition("?")[0]) or "image/*"
                return a2a.Part(url=source, filename=_name(stem, number, media_type), media_type=media_type)
        case _Audio(data, kind):
            stem, source = "audio", f"data:audio/{'mpeg' if kind == 'mp3' else kind};base64,{data}"
            name = f"audio-{number}.{kind}"
        case _Document(str(source), filename):
            stem, name = "file", filename or ""
        case _Document():
            raise BadRequest(f"{field}: give its file_data. The hub keeps no files by file_id.", field=field)
        case _:
            raise BadRequest(f"{field}: is required.", field=field)
    label, _, payload = (
        source[5:].partition(",") if source[:5].lower() == "data:" else (";base64", "", source)
    )
    media_type = label.partition(";")[0] or _media_type_of(name) or "application/octet-stream"
    raw = _decoded(payload, label.lower().endswith(";base64"), field) if contents else b""
    return a2a.Part(raw=raw, filename=name or _name(stem, number, media_type), media_type=media_type)


def _decoded(payload: str, is_base64: bool, field: str) -> bytes:
    """The content of a data URL (RFC 2397). Percent-encoding is slow to read, so it must be short."""
    try:
        if not is_base64 and len(payload) <= 100_000:
            return unquote_to_bytes(payload)
        if is_base64:
            return base64.b64decode(payload.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        pass
    raise BadRequest(f"{field}: is not valid Base64. Write data:<media type>;base64,<content>.", field=field)


def _media_type_of(name: str) -> str | None:
    """By its ending alone: `guess_type` reads a whole name as a URL, and fails on a wrong one."""
    return mimetypes.guess_type(f"file.{name[-20:].rpartition('.')[2]}")[0]


def _name(stem: str, number: int, media_type: str) -> str:
    return f"{stem}-{number}{mimetypes.guess_extension(media_type) or ''}"
