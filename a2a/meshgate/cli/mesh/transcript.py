"""Mesh messages for people, and for scripts."""

import json
import time
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from meshgate.client.files import File
from meshgate.wire import states
from meshgate.wire.content import unpack_text
from meshgate.wire.mesh import Message
from meshgate.wire.text import printable


def shown(message: Message, files: Sequence[File] = ()) -> str:
    """Only its first line starts at the margin, so no text can pass for another message."""
    at = time.localtime(message.created_at / 1000)
    when = time.strftime("%H:%M:%S" if at[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M:%S", at)
    head = f"{when} {message.message_ref} {message.sender.name} -> {message.target.name or '(all)'}"
    if message.reply_to:
        head += f" re {message.reply_to}"
    if message.state not in ("", states.COMPLETED):
        head += f" [{states.plain(message.state)}]"
    paths = {file.name: f" {file.path}" for file in files}
    lines = printable(f"{head}: {unpack_text(message.payload)}").splitlines()
    for one in message.attachments:
        lines.append(
            printable(f"+ {one.name} ({one.payload.uncompressed_bytes:,} bytes){paths.get(one.name, '')}")
        )
    return "\n    ".join(lines)


def as_row(message: Message) -> dict[str, Any]:
    """The message of protocol 3, with its text unpacked and its attachments only named."""
    row: dict[str, Any] = msgspec.to_builtins(message)
    del row["payload"]
    attachments = [{"name": one.name, "size": one.payload.uncompressed_bytes} for one in message.attachments]
    return row | {"text": unpack_text(message.payload), "attachments": attachments}


def columns(rows: dict[str, str]) -> str:
    width = max(map(len, rows), default=0)
    return "\n".join(f"{name:{width}}  {' '.join(note.split())}".rstrip() for name, note in rows.items())


def say(text: str) -> None:
    click.echo(printable(text))


def say_json(value: object) -> None:
    """On one line, and in ASCII, which is safe in any terminal."""
    click.echo(json.dumps(msgspec.to_builtins(value)))
