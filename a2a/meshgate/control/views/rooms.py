"""A project as the operator sees it: who is there, how busy they seem, and what was said."""

from typing import NamedTuple

from meshgate.client.mesh.activity import CONVERSING_SECONDS, WORKING_SECONDS, State
from meshgate.control.actions import operator
from meshgate.control.core import Core
from meshgate.errors import NotFound
from meshgate.gateway import agent_members
from meshgate.gateway.catalog import presets
from meshgate.gateway.executors import members
from meshgate.mesh import history
from meshgate.mesh.exchange import opened
from meshgate.storage.rows import Message, Presence, Task
from meshgate.wire import content, mesh
from meshgate.wire.text import now_us, quoted

PAGE = 30
MAX_MEMBERS = 60
PREVIEW_CHARACTERS = 2000

_ROLES = {"": "member", members.BRIDGE: "A2A caller", operator.KIND: "you"}


class Said(NamedTuple):
    message: mesh.Message
    text: str  # its beginning
    more: bool
    outcomes: list[mesh.Outcome]


class Member(NamedTuple):
    name: str
    role: str
    about: str
    activity: State


class Room(NamedTuple):
    name: str
    members: list[Member]  # the first of them
    size: int
    mail: dict[str, int]
    said: list[Said]  # newest first


def room(core: Core, project: str) -> Room:
    roster, latest = history.roster(core.store, project), page(core, project)
    present = sorted(
        core.store.live.group(Presence, "project", project),
        key=lambda one: (one.kind != operator.KIND, one.name.casefold()),
    )
    me = present[0].name if present and present[0].kind == operator.KIND else ""
    seeming = _seeming(latest, me)
    members = [_member(core, one, seeming.get(one.name, "idle")) for one in present[:MAX_MEMBERS]]
    return Room(project, members, len(present), roster.mailboxes, latest)


def page(core: Core, project: str, before: str | None = None) -> list[Said]:
    rows = history.page(core.store, project, before=before, limit=PAGE)
    if not rows:
        return []
    told = history.outcomes_between(core.store, project, rows[0].sequence, rows[-1].sequence)
    return [_said(row, told[row.sequence].outcomes) for row in reversed(rows) if row.sequence in told]


def download(core: Core, ref: str, name: str) -> bytes:
    """An attachment; or, with no name, the whole text."""
    key = mesh.parse_ref(ref)
    row = core.store.read(lambda db: db.get(Message, key))
    if row is None:
        raise NotFound(f"There is no message {ref}.")
    message = opened(row)
    text, files = content.unpack(message.payload, [one for one in message.attachments if one.name == name])
    if name and not files:
        raise NotFound(f"The message {ref} has no attachment {quoted(name)}.")
    return files[0][1] if name else text.encode()


def _said(row: Message, outcomes: list[mesh.Outcome]) -> Said:
    message = opened(row)
    text = content.unpack_text(message.payload)
    return Said(message, text[:PREVIEW_CHARACTERS], len(text) > PREVIEW_CHARACTERS, outcomes)


def _seeming(latest: list[Said], me: str) -> dict[str, State]:
    """As a member would judge it: a peer works from when it takes our message until it next writes."""
    seeming: dict[str, State] = {}
    for message, _, _, outcomes in reversed(latest):
        age, sender = (now_us() / 1000 - message.created_at) / 1000, message.sender.name
        heard: State = "conversing" if age < CONVERSING_SECONDS else "idle"
        seeming[sender] = heard
        for one in outcomes:
            if sender == me and one.status == "delivered" and age < WORKING_SECONDS:
                seeming[one.to] = "working"
            elif sender == me or seeming.get(one.to) != "working":
                seeming[one.to] = heard
    return seeming


def _member(core: Core, presence: Presence, seeming: State) -> Member:
    live = core.store.live
    if presence.kind != agent_members.KIND:
        return Member(presence.name, _ROLES[presence.kind], "", seeming)
    # The hub runs an agent's turns, so here it need not guess.
    busy = live.group(Task, "inbound", agent_members.server_id(presence.name))
    activity = "working" if busy else "conversing" if seeming == "working" else seeming
    executor, preset = presets.resolve(live, presence.holder)
    return Member(
        presence.name,
        "remote agent" if executor == "remote" else "agent",
        preset.description,
        activity,
    )
