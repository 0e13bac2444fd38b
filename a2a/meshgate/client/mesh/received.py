"""A mesh message as a program sees it, and as a model does."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Self

import msgspec

from meshgate.client.files import File
from meshgate.client.mesh.attachments import AttachmentFolder
from meshgate.errors import TaskFailed
from meshgate.wire import states
from meshgate.wire.content import unpack_text
from meshgate.wire.mesh import Message
from meshgate.wire.text import iso


class Received(msgspec.Struct, gc=False):
    """A message with its text unpacked and its attachments on disk."""

    text: str
    wire: Message
    _files: Sequence[File] = ()

    @classmethod
    def of(cls, message: Message, folder: AttachmentFolder) -> Self:
        """Decodes it, and writes its attachments. Raises `MeshError` or `OSError`."""
        return cls(
            unpack_text(message.payload), message, folder.store(message) if message.attachments else ()
        )

    def __repr__(self) -> str:
        return f"Received(ref={self.ref!r}, sender={self.sender!r}, text={self.text!r}, files={self.files})"

    @property
    def files(self) -> list[File]:
        return list(self._files)

    @property
    def sender(self) -> str:
        return self.wire.sender.name

    @property
    def to(self) -> str | None:
        """None for a broadcast."""
        return self.wire.target.name or None

    @property
    def ref(self) -> str:
        return self.wire.message_ref

    @property
    def reply_to(self) -> str | None:
        return self.wire.reply_to

    @property
    def message_id(self) -> str:
        return self.wire.message_id

    @property
    def project(self) -> str:
        return self.wire.project

    @property
    def sequence(self) -> int:
        return self.wire.sequence

    @property
    def at(self) -> datetime:
        return datetime.fromtimestamp(self.wire.created_at / 1000, UTC)

    @property
    def auto(self) -> bool:
        """Whether it is an automatic reply, which nothing should answer automatically."""
        return self.wire.auto

    @property
    def skill(self) -> str:
        """The skill that its sender named, if any."""
        return self.wire.skill

    @property
    def state(self) -> str:
        """Of the task that an automatic reply reports, such as `TASK_STATE_COMPLETED`; else empty."""
        return self.wire.state

    @property
    def is_question(self) -> bool:
        """Whether an agent's task waits for an answer: send one with `reply_to` set to this ref."""
        return self.state in states.INTERRUPTED

    def check(self) -> Self:
        """Raises `TaskFailed` if it reports a task that failed, was rejected or was cancelled."""
        if self.state in states.UNSUCCESSFUL:
            raise TaskFailed(f"{self.sender}'s task ended as {self.state}: {self.text}", self.state)
        return self

    def envelope(self) -> str:
        """What a model reads: one line of JSON, in which no text can pass for a header."""
        fields = {
            "ref": self.ref,
            "from": self.sender,
            "kind": "direct" if self.to else "broadcast",
            "to": self.to,
            "project": self.project,
            "at": iso(self.wire.created_at * 1000),
            "replyTo": self.reply_to,
            "skill": self.skill,
            "auto": self.auto,
            "state": states.plain(self.state),
            "text": self.text,
            "attachments": [
                {"name": file.name, "size": sent.payload.uncompressed_bytes}
                | ({"path": str(file.path)} if file.path else {})
                for file, sent in zip(self.files, self.wire.attachments, strict=True)
            ],
        }
        line = json.dumps({key: value for key, value in fields.items() if value}, ensure_ascii=False)
        return line.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
