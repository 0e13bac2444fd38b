"""An MCP server on standard input and output: a member's tools, and the skills that its hub offers."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from meshgate import __version__
from meshgate.cli.mcp.hub_skills import HubRequest
from meshgate.client.http.hub_api import HubApi
from meshgate.client.mesh import mail_tool
from meshgate.client.mesh.connection import log
from meshgate.client.mesh.member import Member
from meshgate.client.tools import checked
from meshgate.errors import Forbidden, MeshgateError, NotFound, Unauthorized
from meshgate.wire import mcp
from meshgate.wire.mcp import Json
from meshgate.wire.text import did_you_mean, printable, quoted

T = TypeVar("T")

_WATCH_SECONDS = 5
_THREADS = anyio.CapacityLimiter(64)  # the SDK needs the default pool to read and write at all
_FORWARDED = {"name", "arguments", "input_responses", "request_state"}


class Assistant:
    """`member`, if there is one, must acknowledge only what is taken."""

    def __init__(
        self, api: HubApi, inbounds: Sequence[str], member: Member | None, folders: Iterable[str] | None
    ) -> None:
        self._request, self._member = partial(HubRequest, api, inbounds), member
        self._own = member.tools(folders) if member else {}
        self._skills: list[Json] = []
        self._changes = InMemorySubscriptionBus()
        self._session: ServerSession | None = None  # once it has listed the tools
        self._known: list[Json] = []

    def serve(self) -> None:
        anyio.run(self._serve)

    async def _serve(self) -> None:
        member = self._member
        server: Server[Any] = Server(
            "meshgate",
            version=__version__,
            instructions=mail_tool.instructions(member.project, member.name) if member else None,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=ListenHandler(self._changes),
        )
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        async with stdio_server() as (reading, writing), anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch)
            await server.run(reading, writing, options)
            tasks.cancel_scope.cancel()

    async def _watch(self) -> None:
        """Before MCP 2026-07-28 a change is told on the session, and since then to a subscription."""
        while True:
            await anyio.sleep(_WATCH_SECONDS)
            try:
                await self._refresh()
            except (Forbidden, Unauthorized):
                return
            except MeshgateError:
                continue
            if self._session and (tools := self._tools()) != self._known:
                self._known = tools
                await self._session.send_tool_list_changed()
                await self._changes.publish(ToolsListChanged())

    async def _list(
        self, context: ServerRequestContext[Any], _: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        try:
            await self._refresh()
        except MeshgateError as error:
            log.warning("meshgate: the hub's skills were not read: %s", printable(str(error)))
        self._session, self._known = context.session, self._tools()
        return types.ListToolsResult(tools=list(map(types.Tool.model_validate, self._known)))

    async def _refresh(self) -> None:
        with contextlib.suppress(NotFound):  # a plugin's hub has the mesh alone
            self._skills = await _in_thread(self._request().list_tools)

    def _tools(self) -> list[Json]:
        inbox = [mail_tool.INBOX_TOOL] if self._member else []
        return [*inbox, *map(mcp.tool_definition, self._own.values()), *self._skills]

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        name, arguments = params.name, params.arguments or {}
        try:
            if self._member and name == mail_tool.INBOX_TOOL["name"]:
                text = await _inbox(self._member, checked(arguments, mail_tool.InboxCall))
                return types.CallToolResult.model_validate(mcp.tool_result(text))
            if name in self._own:
                result = mcp.tool_result(await _in_thread(partial(self._own[name].run, arguments)))
            else:
                await self._check_offered(name)
                result = await self._forward(context, params)
        except MeshgateError as error:
            result = mcp.tool_result(str(error), failed=True)
        if "inputRequests" in result:
            return types.InputRequiredResult.model_validate(result)
        await anyio.lowlevel.checkpoint()  # a call that was cancelled ends here, and takes no mail
        if self._member and (waiting := self._member.peek()):
            page = mail_tool.riding_page(waiting, len(waiting), result)
            result["content"].append(mcp.text_block(_taken(self._member, page)))
        return types.CallToolResult.model_validate(result)

    async def _check_offered(self, name: str) -> None:
        if all(tool["name"] != name for tool in self._skills):
            with contextlib.suppress(Forbidden, Unauthorized):
                await self._refresh()
            if name not in (names := [tool["name"] for tool in self._tools()]):
                raise MCPError(
                    types.INVALID_PARAMS, f"There is no tool {quoted(name)}.{did_you_mean(name, names)}"
                )

    async def _forward(self, context: ServerRequestContext[Any], params: types.CallToolRequestParams) -> Json:
        """A client of 2026 takes a question as the hub puts it. An older one is asked from here."""
        session, steps = context.session, itertools.count(1)
        wanted = params.model_dump(mode="json", by_alias=True, exclude_unset=True, include=_FORWARDED)
        abilities = session.client_capabilities
        elicits = mcp.can_elicit(abilities and abilities.model_dump(exclude_none=True))

        def report(text: str) -> None:
            anyio.from_thread.run(session.report_progress, next(steps), None, text)

        while True:
            request = self._request()
            try:
                result = await _in_thread(partial(request.call_tool, wanted, elicits, report))
            finally:
                request.cancel()
            if "inputRequests" not in result or context.protocol_version >= mcp.VERSION:
                return result
            [(key, question)] = result["inputRequests"].items()
            form = question["params"]
            answer = await session.elicit_form(form["message"], form["requestedSchema"], context.request_id)
            responses = {key: answer.model_dump(mode="json", exclude_none=True)}
            wanted |= {"inputResponses": responses, "requestState": result["requestState"]}


async def _inbox(member: Member, wanted: mail_tool.InboxCall) -> str:
    deadline = time.monotonic() + wanted.wait
    while time.monotonic() < deadline and not member.peek() and not member.ended:
        await anyio.sleep(0.05)
    await anyio.lowlevel.checkpoint()
    waiting = member.peek()
    if not waiting and member.error:
        raise member.error
    page = mail_tool.inbox_page(waiting, len(waiting), wanted)
    return page.text if wanted.peek else _taken(member, page)


def _taken(member: Member, page: mail_tool.MailPage) -> str:
    for _ in range(page.given):
        member.receive(0)
    return page.text


async def _in_thread(work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=_THREADS)
