"""What the members of a project do, so that a model can choose whom to ask."""

from meshgate.gateway.catalog import outbounds, presets
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Outbound, Presence, PresetRow
from meshgate.wire import schemas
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
            found.append(Profile(member.name, outbound.card.description, _remote_skills(outbound)))
    return sorted(found, key=lambda profile: profile.name)


def _remote_skills(outbound: Outbound) -> list[Skill]:
    """As its operator has described them and switched them on."""
    typed = schemas.typed_inputs(outbound.card) if outbound.card else {}
    return [
        Skill(
            one.id,
            description=outbound.skill_overrides.get(one.id, {}).get("description") or one.description,
            input_schema=typed[one.id][1] if one.id in typed else None,
        )
        for one in outbounds.skills(outbound)
        if one.id not in outbound.disabled_skills
    ]
