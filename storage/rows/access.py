"""Credentials, and the audit."""

from operator import attrgetter

from meshgate.storage.tables import Row, table


@table(
    "token", "name", resident=True, groups={"digest": attrgetter("digest"), "member": attrgetter("member")}
)
class Token(Row, frozen=True):
    name: str
    id: str  # owns tasks; a later token of the same name does not inherit them
    digest: str
    created: int
    inbounds: list[str] = []
    projects: list[str] = []
    worker: bool = False
    tools: bool = False
    metrics: bool = False
    admin: bool = False
    groups: list[str] = []
    answer: bool = False  # it can answer questions, and do nothing else
    expires: int = 0  # 0: never
    rpm: int = 0  # requests a minute; 0: as the hub's setting has it
    member: str = ""  # a mesh name that is its own


@table("secret", "name", resident=True)
class Secret(Row, frozen=True):
    """The credential store: the digest of an inbound's token, or a token that we present."""

    name: str
    value: str
    hashed: bool


@table("audit", "id")
class Audit(Row, frozen=True):
    """An operator's action."""

    id: str
    at: int
    kind: str
    server_id: str = ""
    task_id: str = ""
    source: str = ""
    detail: str = ""


@table("audit_batch", "id", indexes=["last"])
class AuditBatch(Row, frozen=True):
    """Up to a second of one hub's traffic."""

    id: str
    first: int  # the time of its oldest entry
    last: int
    names: str  # its callers, addresses, inbounds and outbounds, with a newline on each side of each
    entries: bytes  # as MessagePack, compressed
