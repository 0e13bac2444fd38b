"""A preset names what answers: a worker's agent, `mesh:<project>/<name>`, or `outbound:<id>`."""

from meshgate.storage.memory import Memory
from meshgate.storage.rows import ExecutorKind, Outbound, Presence, PresetRow
from meshgate.wire.presets import MEMBER_PREFIX, Preset

AGENT = "agent"  # the kind of presence that stands for an agent or an outbound
_OUTBOUND_PREFIX = "outbound:"


def resolve(live: Memory, name: str) -> tuple[ExecutorKind, Preset]:
    if row := live.get(PresetRow, name):
        return "worker", row.spec
    if name.startswith(_OUTBOUND_PREFIX):
        outbound = live.get(Outbound, outbound_id(name))
        return "remote", Preset(name, outbound.name if outbound else "", timeout=0)
    return "member", Preset(name, f"The mesh member {name.removeprefix(MEMBER_PREFIX)}.")


def answering(live: Memory, name: str) -> str:
    """The preset itself; or, for a mesh member that is an agent, that agent's.

    Such an agent takes a caller's task directly. Through the mesh, all callers would share one conversation.
    """
    present = live.get(Presence, member(name)) if name.startswith(MEMBER_PREFIX) else None
    return present.holder if present and present.kind == AGENT else name


def of_outbound(outbound: Outbound) -> str:
    return _OUTBOUND_PREFIX + outbound.id


def outbound_id(preset: str) -> str:
    return preset.removeprefix(_OUTBOUND_PREFIX)


def member(preset: str) -> tuple[str, str]:
    """Its project and name."""
    project, _, name = preset.removeprefix(MEMBER_PREFIX).partition("/")
    return project, name
