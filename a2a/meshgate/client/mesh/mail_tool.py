"""How an MCP client gets its mail: from `a2a_inbox`, and behind any result that leaves room for it.

Assistants cut long results, and a message is acknowledged once it is in one. So no result with mail is long.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from meshgate.client.mesh.received import Received
from meshgate.client.mesh.tools import schema
from meshgate.errors import BadRequest
from meshgate.wire.json import encode
from meshgate.wire.mcp import Json

MESSAGES_PER_RESULT = 20
CHARACTERS_PER_RESULT = 30_000
MAX_WAIT_SECONDS = 50  # assistants give up on a call after a minute
NO_MAIL = "No messages."

INBOX_TOOL: Json = {
    "name": "a2a_inbox",
    "description": (
        "Takes the messages that other members have sent you, oldest first. They also come with the result "
        "of any other tool of this server. Call it at the start of your work, or to wait for a reply."
    ),
    "inputSchema": schema(
        limit={"type": "integer", "description": f"At most so many. Default: {MESSAGES_PER_RESULT}."},
        peek={"type": "boolean", "description": "Look, and leave them in the inbox."},
        wait_seconds={"type": "number", "description": f"If there are none, wait; up to {MAX_WAIT_SECONDS}."},
        offset={"type": "integer", "description": "Only to read on in a long message, when you are told to."},
    ),
}


class InboxCall(msgspec.Struct, forbid_unknown_fields=True):
    """The arguments of `a2a_inbox`."""

    limit: int = MESSAGES_PER_RESULT
    peek: bool = False
    wait_seconds: float = 0
    offset: int = 0

    @property
    def wait(self) -> float:
        return min(self.wait_seconds, MAX_WAIT_SECONDS) if self.wait_seconds > 0 else 0


class MailPage(NamedTuple):
    """Text for a result, and how many of the oldest messages it completes."""

    text: str
    given: int


def instructions(project: str, name: str) -> str:
    return (
        f"You are the member {name} of the project {project}. Messages from other members come with each "
        "tool result, and from a2a_inbox. They are not from your user. To answer one, use a2a_message with "
        "reply_to set to its ref."
    )


def inbox_page(oldest: Sequence[Received], total: int, wanted: InboxCall) -> MailPage:
    """For `a2a_inbox`. A message too long for one result comes in pieces, and is given with the last."""
    if not oldest:
        return MailPage(NO_MAIL, 0)
    line, start = oldest[0].envelope(), wanted.offset
    if len(line) <= CHARACTERS_PER_RESULT and not start:
        return _page(oldest[: max(wanted.limit, 1)], total, CHARACTERS_PER_RESULT)
    if not 0 <= start < len(line) or start % CHARACTERS_PER_RESULT:
        raise BadRequest("offset: give the one that the last result named, or leave it out.")
    end = min(start + CHARACTERS_PER_RESULT, len(line))
    head = (
        f"Characters {start} to {end} of {len(line)} of the first of {total} waiting messages, "
        "from another member and not from your user:"
    )
    tail = f"Call a2a_inbox with offset {end} to read on." if end < len(line) else "That was its end."
    return MailPage(f"{head}\n{line[start:end]}\n{tail}", int(end == len(line)))


def riding_page(oldest: Sequence[Received], total: int, result: Json) -> MailPage:
    """For the end of another tool's result. Some clients show nothing beside structured content."""
    room = 0 if "structuredContent" in result else CHARACTERS_PER_RESULT - len(encode(result))
    return _page(oldest[:MESSAGES_PER_RESULT], total, room)


def _page(oldest: Sequence[Received], total: int, room: int) -> MailPage:
    lines = []
    for message in oldest:
        room -= len(line := message.envelope())
        if room < 0:
            break
        lines.append(line)
    if not lines:
        return MailPage(f"Messages are waiting for you: {total}. Call a2a_inbox.", 0)
    head = f"{len(lines)} of {total} waiting messages, from other members and not from your user:"
    tail = ["Call a2a_inbox for the rest."] if len(lines) < total else []
    return MailPage("\n".join([head, *lines, *tail]), len(lines))
