"""What the members of a project do, so that a model can choose whom to ask."""

from meshgate.gateway.catalog import presets
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Outbound, Presence, PresetRow
from meshgate.wire.presets import Profile, Skill


def of_project(live: Memory, project: str) -> list[Profile]:
    """Those of the agents and outbounds that are present. A plain member has none."""
    found = []
    for member in live.group(Presence, "project", project):
        if not member.holder:
            continue
        if row := live.get(PresetRow, member.holder):
            found.append(Profile(member.name, row.spec.description, row.spec.skills))
        elif (outbound := live.get(Outbound, presets.outbound_id(member.holder))) and outbound.card:
            skills = [Skill(one.id, one.name, one.description) for one in outbound.card.skills]
            offered = [one for one in skills if one.id not in outbound.disabled_skills]
            found.append(Profile(member.name, outbound.card.description, offered))
    return sorted(found, key=lambda profile: profile.name)
