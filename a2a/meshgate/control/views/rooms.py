"""A project as the operator sees it: who is there, how busy they seem, and what was said."""

from typing import NamedTuple

from meshgate.client.mesh.activity import CONVERSING_SECONDS, WORKING_SECONDS, State
from meshgate.control.actions import operator
from meshgate.control.core import Core
from meshgate.control.views import messages
from meshgate.gateway import agent_members
from meshgate.gateway.catalog import presets
from meshgate.gateway.executors import members
from meshgate.mesh import history, projects
from meshgate.storage.rows import Presence, Task
from meshgate.wire import mesh
from meshgate.wire.presets import MEMBER_PREFIX
from meshgate.wire.text import now_us

_ROLES = {"": "member", members.BRIDGE: "A2A caller", operator.KIND: "you"}


class Member(NamedTuple):
    name: str
    role: str
    about: str
    activity: State


class Room(NamedTuple):
    name: str
    members: list[Member]
    mail: dict[str, int]
    said: list[messages.Said]  # the latest, newest first


def listed(core: Core) -> list[mesh.Project]:
    return projects.listed(core.store.live)


def project(core: Core, name: str) -> mesh.Project:
    projects.need(core.store.live, name)
    return next(one for one in listed(core) if one.name == name)


def publishable(core: Core) -> list[str]:
    """The presets that would publish the members who are connected now."""
    return [
        f"{MEMBER_PREFIX}{one.project}/{one.name}" for one in core.store.live.all(Presence) if not one.kind
    ]


def room(core: Core, name: str) -> Room:
    roster, latest = history.roster(core.store, name), messages.page(core, name).said
    present = sorted(
        core.store.live.group(Presence, "project", name),
        key=lambda one: (one.kind != operator.KIND, one.name.casefold()),
    )
    me = present[0].name if present and present[0].kind == operator.KIND else ""
    seeming = _seeming(latest, me)
    return Room(
        name, [_member(core, one, seeming.get(one.name, "idle")) for one in present], roster.mailboxes, latest
    )


def _seeming(latest: list[messages.Said], me: str) -> dict[str, State]:
    """As a member would judge it: a peer works from when it takes our message until it next writes."""
    seeming: dict[str, State] = {}
    for said in reversed(latest):
        age = (now_us() - said.created) / 1e6
        heard: State = "conversing" if age < CONVERSING_SECONDS else "idle"
        seeming[said.sender] = heard
        for one in said.outcomes:
            if said.sender == me and one.status == "delivered" and age < WORKING_SECONDS:
                seeming[one.to] = "working"
            elif said.sender == me or seeming.get(one.to) != "working":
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
