"""The messages of A2A 1.0 (`a2a.proto`), as they are written in JSON.

The types take only the canonical form. `protojson.parse` takes every valid one.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta

State = Literal[
    "TASK_STATE_UNSPECIFIED",
    "TASK_STATE_SUBMITTED",
    "TASK_STATE_WORKING",
    "TASK_STATE_COMPLETED",
    "TASK_STATE_FAILED",
    "TASK_STATE_CANCELED",
    "TASK_STATE_INPUT_REQUIRED",
    "TASK_STATE_REJECTED",
    "TASK_STATE_AUTH_REQUIRED",
]
Role = Literal["ROLE_UNSPECIFIED", "ROLE_USER", "ROLE_AGENT"]

Id = Annotated[str, Meta(max_length=512, pattern=r"\A[^\x00-\x1f]*\Z")]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Metadata = dict[str, Any] | None

TRACE_EXTENSION = "urn:meshgate:trace:v1"
CHAIN_KEY = "meshgate.chain"  # in a message's metadata: the conversations that wait for its answer


class Proto(msgspec.Struct, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    pass


class Part(Proto):
    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = UNSET  # null is a value here
    metadata: Metadata = None
    filename: str = ""
    media_type: str = ""

    def __post_init__(self) -> None:
        if (self.text is None) + (self.raw is None) + (self.url is None) + (self.data is UNSET) != 3:
            raise ValueError("A part needs exactly one of text, raw, url and data")


class Message(Proto):
    message_id: Id
    role: Role
    parts: list[Part]
    context_id: Id = ""
    task_id: Id = ""
    metadata: Metadata = None
    extensions: list[str] = []
    reference_task_ids: list[str] = []


class Artifact(Proto):
    artifact_id: str
    parts: list[Part] = []
    name: str = ""
    description: str = ""
    metadata: Metadata = None
    extensions: list[str] = []


class TaskStatus(Proto):
    state: State = "TASK_STATE_UNSPECIFIED"
    message: Message | None = None
    timestamp: str = ""


class Task(Proto):
    id: str
    status: TaskStatus
    context_id: str = ""
    artifacts: list[Artifact] | None = None
    history: list[Message] = []
    metadata: Metadata = None


class StatusUpdate(Proto):
    task_id: str
    status: TaskStatus
    context_id: str = ""
    metadata: Metadata = None


class ArtifactUpdate(Proto):
    task_id: str
    artifact: Artifact
    context_id: str = ""
    append: bool = False
    last_chunk: bool = False
    metadata: Metadata = None


class StreamResponse(Proto):
    """One of the four. The answer to `SendMessage` is one of the first two."""

    task: Task | None = None
    message: Message | None = None
    status_update: StatusUpdate | None = None
    artifact_update: ArtifactUpdate | None = None


class Authentication(Proto):
    scheme: str
    credentials: str = ""


class PushConfig(Proto):
    url: str
    id: Id = ""
    task_id: Id = ""
    token: str = ""
    authentication: Authentication | None = None


class SendConfiguration(Proto):
    accepted_output_modes: list[str] = []
    task_push_notification_config: PushConfig | None = None
    history_length: Count | None = None
    return_immediately: bool = False


class SendMessageRequest(Proto):
    message: Message
    configuration: SendConfiguration | None = None
    metadata: Metadata = None


class TaskRequest(Proto):
    """For `GetTask`, `CancelTask` and `SubscribeToTask`."""

    id: Id
    history_length: Count | None = None


class ListTasksRequest(Proto):
    context_id: Id = ""
    status: State = "TASK_STATE_UNSPECIFIED"
    page_size: Annotated[int, Meta(ge=1, le=100)] = 50
    page_token: str = ""
    history_length: Count | None = None
    status_timestamp_after: Annotated[datetime, Meta(tz=True)] | None = None
    include_artifacts: bool = False


class ListTasksResponse(Proto, omit_defaults=False):
    tasks: list[Task] = []
    next_page_token: str = ""
    page_size: int = 0
    total_size: int = 0


class PushConfigRequest(Proto):
    """For getting and deleting one push configuration."""

    task_id: Id
    id: Id


class ListPushConfigsRequest(Proto):
    task_id: Id
    page_size: Count = 0
    page_token: Id = ""


class ListPushConfigsResponse(Proto, omit_defaults=False):
    configs: list[PushConfig] = []
    next_page_token: str = ""


class Empty(Proto):
    pass


class Skill(Proto):
    id: str
    name: str = ""
    description: str = ""
    tags: list[str] = []
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []


class Interface(Proto):
    url: str
    protocol_binding: str
    protocol_version: str = ""
    tenant: str = ""


class Extension(Proto):
    uri: str = ""
    description: str = ""
    required: bool = False
    params: Metadata = None


class Capabilities(Proto):
    streaming: bool = False
    push_notifications: bool = False
    extended_agent_card: bool = False
    extensions: list[Extension] = []


class AgentCard(Proto):
    name: str
    description: str = ""
    version: str = ""
    supported_interfaces: list[Interface] = []
    capabilities: Capabilities = msgspec.field(default_factory=Capabilities)
    security_schemes: dict[str, Any] = {}
    security_requirements: list[Any] = []
    default_input_modes: list[str] = []
    default_output_modes: list[str] = []
    skills: list[Skill] = []


def text_of(parts: list[Part]) -> str:
    return "\n".join(part.text for part in parts if part.text is not None)
