"""A hub, as a program sees it: its projects, their history, its tools, and the way to join."""

import functools
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar
from urllib.parse import quote

import msgspec

from meshgate import errors
from meshgate.client.http.hub_api import ANSWER_SECONDS, HubApi, Problem
from meshgate.client.mesh.remembered import LastJoin, Remembered
from meshgate.errors import HubUnreachable
from meshgate.wire import mesh
from meshgate.wire.presets import Profile

if TYPE_CHECKING:
    from meshgate.client.mesh.member import Member
    from meshgate.client.mesh.presence import PresenceChange
    from meshgate.client.mesh.received import Received
    from meshgate.client.tools import Tool

DEFAULT_PROJECT = "main"
TOOL_SECONDS = 600.0

T = TypeVar("T")
_PROJECT_ERRORS = {
    "project-conflict": "conflict",
    "bad-json": "bad_request",
    "A2A_BAD_REQUEST": "bad_request",
}


class Hub:
    """The hub at `url`, else at MESHGATE_HUB, else the local one. It may be shared between threads."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, home: str | os.PathLike[str] | None = None
    ) -> None:
        self.api = HubApi(url, token, home)

    @classmethod
    def over(cls, api: HubApi) -> Self:
        hub = cls.__new__(cls)
        hub.api = api
        return hub

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.api.close()

    @property
    def url(self) -> str:
        return self.api.url

    def join(
        self,
        project: str | None = None,
        name: str | None = None,
        *,
        on_message: "Callable[[Received], object] | None" = None,
        on_presence: "Callable[[PresenceChange], object] | None" = None,
        on_delivery: Callable[[mesh.Delivery], object] | None = None,
        on_change: Callable[[], object] | None = None,
        remember: str | bool = False,
        reconnect_ms: float = 500,
        attachments_dir: str | os.PathLike[str] | None = None,
        inbox_size: int = 5000,
        acknowledge: Literal["arrived", "taken"] = "arrived",
        wait: bool = True,
    ) -> "Member":
        """Takes a name in a project, which must exist. Close the member, or use it in a `with`.

        `remember` is an agent id, or True for a program that has only one. What is not given is then what
        that agent had last. Otherwise the project is `main`, and the name is the agent id or the user's.
        With `on_message` or `acknowledge="taken"`, senders hear `delivered` once the program has had it.
        Without `wait` it connects in the background, even to a hub that is not up yet.
        """
        from meshgate.client.mesh.member import Member

        agent_id = remember if isinstance(remember, str) else ""
        remembered = Remembered(self.api, agent_id) if remember else None
        last = remembered.load() if remembered else LastJoin()
        return Member(
            self,
            (last.project or DEFAULT_PROJECT) if project is None else project,
            (last.name or _as_name(agent_id or os.environ.get("USER", ""))) if name is None else name,
            on_message=on_message,
            on_presence=on_presence,
            on_delivery=on_delivery,
            on_change=on_change,
            remembered=remembered,
            reconnect_ms=reconnect_ms,
            attachments_dir=attachments_dir,
            inbox_size=inbox_size,
            acknowledge=acknowledge,
            wait=wait,
        )

    def meta(self) -> dict[str, Any]:
        """Its `pid`, `port`, `baseUrl`, `startedAt` and `protocolVersion`."""
        return _decoded(self.api.get("/v1/meta"), dict[str, Any])

    def projects(self, *, timeout: float = ANSWER_SECONDS) -> list[mesh.Project]:
        return self._on_projects("list", {}, "projects", list[mesh.Project], timeout)

    def create_project(
        self, name: str, *, display_name: str | None = None, description: str | None = None
    ) -> mesh.Project:
        project = mesh.Project(mesh.check_name("project name", name), display_name, description)
        return self._on_projects("create", project, "project", mesh.Project)

    def delete_project(self, name: str) -> bool:
        """Removes it with its history, and says whether it existed. Refused while anyone is in it."""
        return self._on_projects("delete", {"name": name}, "deleted", bool)

    def roster(self, project: str = DEFAULT_PROJECT) -> mesh.Roster:
        """Who is there, and how many messages wait in each mailbox."""
        return _decoded(self.api.get("/v1/peers", project=project), mesh.Roster)

    def profiles(self, project: str = DEFAULT_PROJECT) -> list[Profile]:
        """What each agent that is there does. Another protocol-3 hub knows of none."""
        try:
            body = self.api.get("/v1/profiles", project=project)
        except errors.NotFound:
            return []
        return _decoded(body, _Profiles).profiles

    def page(
        self,
        project: str = DEFAULT_PROJECT,
        *,
        before: str | None = None,
        after: str | None = None,
        limit: int = 50,
        sender: str | None = None,
        search: str | None = None,
    ) -> list[mesh.Message]:
        """A page of history as the hub sends it, still packed. `Member.history` unpacks it."""
        if search and not self._can_search:
            raise errors.BadRequest("This hub cannot search its history. Read it a page at a time instead.")
        query = {"before": before, "after": after, "limit": limit, "from": sender, "q": search}
        body = self.api.get("/v1/history", project=project, features="auto", **query)
        return _decoded(body, mesh.History).messages

    def outcomes(self, ref: str) -> dict[str, mesh.Status]:
        """What has become of any stored message, for each of its recipients."""
        stored = _decoded(self.api.get("/v1/outcomes", ref=ref), mesh.Outcomes)
        return {outcome.to: outcome.status for outcome in stored.outcomes}

    def tools(self, *, conversation: str = "", timeout: float = TOOL_SECONDS) -> "dict[str, Tool]":
        """The skills of the hub's remote agents. Calls that name one `conversation` share remote contexts."""
        from meshgate.client.tools import remote_tool
        from meshgate.wire.tools import ToolList, ToolRequest, ToolResult

        def call(name: str, request: ToolRequest) -> ToolResult:
            request.conversation = conversation
            return _decoded(self.api.post(f"/v1/tools/{quote(name, safe='')}", request, timeout), ToolResult)

        return {
            spec.name: remote_tool(spec, call) for spec in _decoded(self.api.get("/v1/tools"), ToolList).tools
        }

    @functools.cached_property
    def _can_search(self) -> bool:
        """Another protocol-3 hub would ignore the search. Only ours has a `version` in its `meta`."""
        return "version" in self.meta()

    def _on_projects(
        self, verb: str, body: object, key: str, shape: type[T], timeout: float = ANSWER_SECONDS
    ) -> T:
        answer = _decoded(self.api.post(f"/api/projects.{verb}", body, timeout), _ProjectAnswer)
        if problem := answer.error:
            raise errors.from_code(_PROJECT_ERRORS.get(code := str(problem.code), code), problem.message)
        return _decoded(bytes(answer.result.get(key, b"")), shape)


class _Profiles(msgspec.Struct):
    profiles: list[Profile]


class _ProjectAnswer(msgspec.Struct):
    result: dict[str, msgspec.Raw] = {}
    error: Problem | None = None


def _decoded(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except ValueError as error:
        raise HubUnreachable(
            f"The server did not answer as a hub does ({error}). Check the address."
        ) from None


def _as_name(wish: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", wish).lstrip("._-")[:32] or "guest"
