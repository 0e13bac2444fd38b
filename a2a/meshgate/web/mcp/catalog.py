"""The skills of inbounds and outbounds, as the tools that `/mcp` lists."""

from typing import NamedTuple

from meshgate.gateway.access.principal import Principal
from meshgate.gateway.catalog import cards, inbounds, outbounds
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound
from meshgate.web.direct.held_remote_call import remote_tools
from meshgate.wire.mcp import Json, tool_definition
from meshgate.wire.presets import DEFAULT_SKILL, Preset, Skill
from meshgate.wire.tools import ToolSpec, tool_names

WRAPPED = "result"  # before 2026, structured content is an object, so any other value goes under this key
_CONVERSATION = {
    "type": "string",
    "description": (
        "Only to have the agent remember: a name that you make up. Calls that give the same name share one "
        "conversation. Without it, each call stands alone."
    ),
}


class InboundTool(NamedTuple):
    """One skill of one inbound."""

    spec: ToolSpec
    inbound: Inbound
    preset: Preset
    skill: Skill

    @property
    def wraps_result(self) -> bool:
        return (self.skill.output_schema or {}).get("type") != "object"

    def definition(self) -> Json:
        listed, schema = tool_definition(self.spec), self.skill.output_schema
        if schema is not None and self.wraps_result:
            inner = {key: value for key, value in schema.items() if key != "$defs"}
            named = {"$defs": schema["$defs"]} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {WRAPPED: inner}, "required": [WRAPPED]} | named
        return listed if schema is None else listed | {"outputSchema": schema}


class InboundTools:
    """The inbounds' tools, cached by name, so that a call need not go through all the inbounds."""

    def __init__(self, live: Memory) -> None:
        self._live = live
        self._known: dict[str, InboundTool] = {}

    def get(self, name: str) -> InboundTool | None:
        tool = self._known.get(name)
        if (
            tool
            and self._live.get(Inbound, tool.inbound.id) is tool.inbound
            and inbounds.preset_of(self._live, tool.inbound) == tool.preset
        ):
            return tool
        return self.all().get(name)

    def all(self) -> dict[str, InboundTool]:
        """Those that are enabled. A name depends neither on who asks nor on what is switched off."""
        found = [
            (inbound, preset, skill)
            for inbound in self._live.all(Inbound)
            for preset in [inbounds.preset_of(self._live, inbound)]
            for skill in preset.skills or [Skill(DEFAULT_SKILL)]
        ]
        names = tool_names([(f"{one.id}__{skill.id}", f"{one.id} {skill.id}") for one, _, skill in found])
        self._known = {
            name: _tool(name, *one) for name, one in zip(names, found, strict=True) if one[0].enabled
        }
        return self._known


def _tool(name: str, inbound: Inbound, preset: Preset, skill: Skill) -> InboundTool:
    about = "\n\n".join(filter(None, dict.fromkeys([skill.description, cards.description(inbound, preset)])))
    typed = None if skill.input_schema is None else (preset.media_type(skill.id, "input"), skill.input_schema)
    spec = ToolSpec.of_skill(name, about, typed).adding(conversation=_CONVERSATION)
    return InboundTool(spec, inbound, preset, skill)


def outbound_tools(live: Memory, caller: Principal) -> dict[str, outbounds.RemoteTool]:
    return {
        name: tool._replace(spec=tool.spec.adding(conversation=_CONVERSATION))
        for name, tool in remote_tools(live, caller).items()
    }
