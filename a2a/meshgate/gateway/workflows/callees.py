"""Whom an agent may call, by name."""

from typing import NamedTuple

from meshgate.errors import RecipientNotPresent
from meshgate.gateway.catalog import presets
from meshgate.storage.rows import Member, Outbound, Presence, PresetRow
from meshgate.storage.transaction import Tx
from meshgate.wire.presets import MEMBER_PREFIX
from meshgate.wire.text import did_you_mean, quoted


class Callee(NamedTuple):
    """What a name in `turn.ask` or `turn.start` stands for."""

    preset: str
    in_project: bool  # it is a member of the calling agent's project


def find(tx: Tx, caller: PresetRow, name: str) -> Callee:
    """A member of its project, else an agent under the same worker token, else a usable outbound."""
    live, project = tx.live, caller.spec.project
    present, agent = live.get(Presence, (project, name)), live.get(PresetRow, name)
    if present and present.kind == presets.AGENT:
        return Callee(present.holder, True)
    if project and agent and agent.spec.project == project and not present:  # its worker is away
        return Callee(name, True)
    known = tx.get(Member, (project, name)) if project and name.isprintable() else None
    if present or (known and known.mailbox and not agent):
        return Callee(f"{MEMBER_PREFIX}{project}/{name}", True)
    usable = {row.name: row.name for row in live.all(PresetRow) if row.offered_by == caller.offered_by}
    for outbound in live.all(Outbound):
        if outbound.enabled and outbound.preset in ("", caller.name):
            usable = dict.fromkeys((outbound.id, outbound.name), presets.of_outbound(outbound)) | usable
    if name in usable:
        return Callee(usable[name], False)
    if known:
        return Callee(f"{MEMBER_PREFIX}{project}/{name}", True)
    names = [*usable, *(one.name for one in live.group(Presence, "project", project))]
    raise RecipientNotPresent(
        f"{caller.name} can call nobody named {quoted(name)}.{did_you_mean(name, names)} "
        "Name a member of its project, an agent of a worker with the same token, or an outbound."
    )
