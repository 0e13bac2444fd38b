"""A turn, and those before it, as the messages of the Chat Completions API."""

import base64
import json
from itertools import pairwise
from typing import Any

from meshgate.agents.turn import Said, Turn, as_text
from meshgate.client.files import File
from meshgate.client.mesh.received import Received
from meshgate.wire import mesh

MAX_EXCHANGES = 50
MAX_IMAGE_BYTES = 12_000_000  # shown with one message
MAX_REMEMBERED_IMAGE_BYTES = 16 << 20  # of earlier exchanges, in base64
MAX_TEXT_FILE_BYTES = 100_000

_KEY = "meshgate.conversation"
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXTS = ("text/", "application/json", "application/xml", "application/yaml")

Chat = dict[str, Any]
Exchange = list[Chat]  # a user's message, and all that followed from it


def recall(turn: Turn, characters: int) -> list[Exchange]:
    """Earlier exchanges: from the session, with images and tool calls; or else from storage, as text."""
    if not characters:
        return []
    return turn.session[_KEY] if _KEY in turn.session else _newest(_exchanges(turn.history), characters)


def remember(turn: Turn, exchanges: list[Exchange], characters: int) -> None:
    if characters:
        turn.session[_KEY] = _newest(exchanges, characters)


def opening(turn: Turn) -> Chat:
    if turn.on_mesh:
        return from_mesh([_as_received(turn)])
    return _user([as_text(turn.text, turn.data)], turn.files)


def from_mesh(messages: list[Received]) -> Chat:
    return _user([one.envelope() for one in messages], [file for one in messages for file in one.files])


def _user(texts: list[str], files: list[File]) -> Chat:
    images = _shown_images(files)
    text = "\n".join(filter(None, [*texts, *[_described(file) for file in files if file not in images]]))
    if not images:
        return {"role": "user", "content": text}
    return {"role": "user", "content": [{"type": "text", "text": text}] * bool(text) + [*map(_image, images)]}


def _shown_images(files: list[File]) -> list[File]:
    """Those that there is room for. They are chosen by size, so that no other is downloaded."""
    images, room = [], MAX_IMAGE_BYTES
    for file in files:
        if file.url is None and file.media_type in _IMAGES and file.size <= room:
            images.append(file)
            room -= file.size
    return images


def _image(file: File) -> Chat:
    url = f"data:{file.media_type};base64,{base64.b64encode(file.content).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _described(file: File) -> str:
    """One line of JSON. A link is only mentioned, so the model's server does not fetch it."""
    about: Chat = {"file": file.name, "mediaType": file.media_type}
    if file.url is not None:
        about["url"] = file.url
    elif file.media_type.startswith(_TEXTS) and file.size <= MAX_TEXT_FILE_BYTES:
        about["content"] = file.content.decode(errors="replace")
    else:
        about["size"] = file.size
        if file.media_type in _IMAGES:
            about["note"] = "This image is too large to be shown."
    return json.dumps(about, ensure_ascii=False)


def _as_received(turn: Turn) -> Received:
    about = turn.metadata
    target = mesh.Target("project") if about.get("broadcast") else mesh.Target("agent", turn.agent_name)
    sizes = [
        mesh.Attachment(file.name, mesh.Payload("", "", 0 if file.url else file.size)) for file in turn.files
    ]
    message = mesh.Message(
        *(turn.message_id, about["ref"], about["project"], 0, mesh.Peer(turn.sender, ""), target),
        *(mesh.Payload("", "", 0), tuple(sizes), about["createdAt"], about.get("replyTo")),
    )
    return Received(turn.text, message, turn.files)


def _exchanges(history: list[Said]) -> list[Exchange]:
    """Only what was answered, since many models want the roles to alternate."""
    return [
        [_plain("user", before), _plain("assistant", said)]
        for before, said in pairwise(history)
        if (before.role, said.role) == ("user", "agent")
    ]


def _plain(role: str, said: Said) -> Chat:
    return {
        "role": role,
        "content": as_text(said.text, said.data + [{"file": name} for name in said.file_names]),
    }


def text_size(messages: list[Chat]) -> int:
    """In characters, with tool calls and reasoning, and without images."""
    texts = [part.get("text", part) for part in _parts(messages) if "image_url" not in part]
    others = [one[key] for one in messages for key in one.keys() - {"role", "content", "tool_call_id"}]
    return sum(len(str(value)) for value in texts + others)


def _image_size(messages: list[Chat]) -> int:
    return sum(len(part["image_url"]["url"]) for part in _parts(messages) if "image_url" in part)


def _parts(messages: list[Chat]) -> list[Chat]:
    contents = [message["content"] for message in messages]
    return [part for one in contents for part in ([{"text": one}] if isinstance(one, str) else one)]


def _newest(exchanges: list[Exchange], characters: int) -> list[Exchange]:
    """Whole exchanges, so that no tool result loses its call.

    One that has no room for its tool calls and reasoning is kept as its question and answer.
    """
    kept: list[Exchange] = []
    image_bytes = MAX_REMEMBERED_IMAGE_BYTES
    for exchange in reversed(exchanges[-MAX_EXCHANGES:]):
        if text_size(exchange) > characters:
            exchange = [exchange[0], {"role": "assistant", "content": exchange[-1]["content"]}]
        characters -= text_size(exchange)
        image_bytes -= _image_size(exchange)
        if characters < 0 or image_bytes < 0:
            break
        kept.append(exchange)
    return kept[::-1]
