"""The action on one skill of an outbound."""

from msgspec import UNSET, UnsetType

from meshgate.control.actions.base import Answer, ById, Context, Text
from meshgate.gateway.catalog import outbounds
from meshgate.storage.rows import Outbound
from meshgate.storage.transaction import Tx


class ChangeSkill(ById):
    """The other skills stay as they are now, not as the operator last saw them."""

    skill: Text
    enabled: bool | UnsetType = UNSET
    name: Text | UnsetType = UNSET
    description: Text | UnsetType = UNSET

    def run(self, context: Context) -> Answer:
        def write(tx: Tx) -> Outbound:
            outbound = outbounds.need(tx.live, self.id)
            disabled = outbound.disabled_skills
            if self.enabled is not UNSET:
                disabled = [one for one in disabled if one != self.skill] + [self.skill] * (not self.enabled)
            changed = outbound.skill_overrides.get(self.skill, {}) | self.given(skill="", enabled="")
            overrides = outbound.skill_overrides | {self.skill: {k: v for k, v in changed.items() if v}}
            kept = {skill: override for skill, override in overrides.items() if override}
            return outbounds.update(tx, self.id, disabled_skills=disabled, skill_overrides=kept)

        context.write(write, self.skill)
        return {"message": f"Updated the outbound {self.id}.", "id": self.id}
