"""What the hub publishes, and what it calls."""

from operator import attrgetter

from meshgate.storage.tables import Row, table
from meshgate.wire.a2a import AgentCard


@table("inbound", "id", resident=True, groups={"path": attrgetter("path")}, order="created")
class Inbound(Row, frozen=True):
    id: str
    name: str
    preset: str
    path: str
    created: int
    updated: int
    description: str = ""  # empty: the preset's
    version: str = ""  # the same
    token_name: str = ""
    enabled: bool = True
    public: bool = False
    trace: bool = False
    allow: list[str] = []  # who may call it with a JWT: `user:<sub>`, `group:<name>` or `*`


@table("outbound", "id", resident=True, order="created")
class Outbound(Row, frozen=True):
    id: str
    name: str
    card_url: str
    created: int
    token_name: str = ""
    preset: str = ""
    project: str = ""
    enabled: bool = True
    timeout_ms: int = 0  # 0: the hub's default
    disabled_skills: list[str] = []
    skill_overrides: dict[str, dict[str, str]] = {}
    card: AgentCard | None = None  # the last good one
    card_at: int = 0
    last_error: str = ""
    call_error: str = ""  # the `RemoteError.cause`, if `last_error` is that of a call
    endpoint: str = ""  # empty: the card's
    extensions: list[str] = []  # empty: those that the card requires
    card_keys: str = ""  # public keys, one of which must have signed the card
    header_names: list[str] = []  # their values are secrets
    oauth: dict[str, str] = {}  # token_url, client_id, scope and audience; the client's secret is a secret
    moved: bool = False  # to another origin, so the variable that is named after it no longer applies
    tool_prefix: str = ""  # stands for its name in its tools' names, where the name itself would not do
