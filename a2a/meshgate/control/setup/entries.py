"""The entries of a set-up file, and each as the hub has it now. No entry holds a secret."""

from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import tomlkit
from msgspec import Meta

from meshgate.control.actions.base import Line, Name, Text
from meshgate.control.actions.outbound_actions import CardKeys, Extensions, SkillOverride, TimeoutMs
from meshgate.control.actions.token_actions import Grant
from meshgate.gateway.catalog import credentials, inbounds, outbound_secrets
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, Outbound, Project, Token

Id = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z")]


class SetupEntry(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A key that is left out has its default. Where that is None, what the hub has stays."""

    @property
    def key(self) -> str:
        """Its id or name, which is its first field."""
        return str(getattr(self, self.__struct_fields__[0]))


class ProjectEntry(SetupEntry):
    name: Id
    display_name: Text = ""
    description: Text = ""


class InboundEntry(SetupEntry):
    id: Id
    name: Name | None = None
    preset: Line | None = None
    path: Line | None = None
    description: Text = ""
    version: Line = ""
    enabled: bool = True
    default: bool | None = None
    public: bool = False
    trace: bool = False
    allow: list[Line] = []
    token_env: Line | None = None


class OAuthEntry(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    token_url: Line = ""
    client_id: Line = ""
    scope: Line = ""
    audience: Line = ""


class OutboundEntry(SetupEntry):
    id: Id
    card_url: Line
    name: Name | None = None
    endpoint: Line = ""
    enabled: bool = True
    preset: Line = ""
    project: Line = ""
    timeout_ms: TimeoutMs = 0
    extensions: Extensions = []
    verify_card: CardKeys = ""
    disabled_skills: list[Text] = []
    skill_overrides: dict[str, SkillOverride] = {}
    token_env: Line | None = None
    headers: list[Line] | None = None  # their names
    oauth: OAuthEntry | None = None


class TokenEntry(Grant, SetupEntry):
    name: Id
    member: Line = msgspec.field(default="", name="as")
    expires: Annotated[datetime, Meta(tz=True)] | None = None


# In the order in which they are applied, since the later name the earlier.
KINDS: dict[str, type[SetupEntry]] = {
    "projects": ProjectEntry,
    "inbounds": InboundEntry,
    "outbounds": OutboundEntry,
    "tokens": TokenEntry,
}
Setup = dict[str, list[Any]]  # the entries of each kind


def current(live: Memory) -> Setup:
    """Sorted, so that two exports differ only where the hubs do."""
    default = inbounds.default(live)
    found: Setup = {
        "projects": [_project(one) for one in live.all(Project)],
        "inbounds": [_inbound(one, one is default) for one in live.all(Inbound)],
        "outbounds": [_outbound(one) for one in live.all(Outbound)],
        "tokens": [_token(one, live) for one in live.all(Token) if not one.admin],
    }
    return {kind: sorted(entries, key=lambda entry: entry.key) for kind, entries in found.items()}


def exported(live: Memory) -> dict[str, str]:
    tables = msgspec.to_builtins(
        {kind: some for kind, some in current(live).items() if some}, builtin_types=[datetime]
    )
    about = "# A meshgate hub's set-up, for `meshgate apply`. Secrets are named here, and never written.\n\n"
    return {"text": about + tomlkit.dumps(tables)}


def _project(row: Project) -> ProjectEntry:
    return ProjectEntry(row.name, row.labels.get("display_name", ""), row.labels.get("description", ""))


def _inbound(row: Inbound, default: bool) -> InboundEntry:
    return InboundEntry(
        *(row.id, row.name, row.preset, row.path, row.description, row.version, row.enabled, default or None),
        *(row.public, row.trace, row.allow, credentials.name_in_force(row) or None),
    )


def _outbound(row: Outbound) -> OutboundEntry:
    return OutboundEntry(
        *(row.id, row.card_url, row.name, row.endpoint, row.enabled, row.preset, row.project, row.timeout_ms),
        *(row.extensions, row.card_keys, row.disabled_skills),
        {skill: SkillOverride(**words) for skill, words in row.skill_overrides.items()},
        outbound_secrets.token_name(row) or None,
        row.header_names or None,
        OAuthEntry(**row.oauth) if row.oauth else None,
    )


def _token(row: Token, live: Memory) -> TokenEntry:
    existing = [inbound_id for inbound_id in row.inbounds if live.get(Inbound, inbound_id)]
    expires = datetime.fromtimestamp(row.expires // 1_000_000, UTC) if row.expires else None
    granted = {name: getattr(row, name) for name in Grant.__struct_fields__}
    granted["inbounds"] = existing
    return TokenEntry(**granted, expires=expires)
