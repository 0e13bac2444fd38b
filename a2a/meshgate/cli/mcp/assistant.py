"""A member's tools as an MCP server."""

import base64
import time
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import anyio
import anyio.lowlevel
import anyio.to_thread
import msgspec
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from meshgate import __version__
from meshgate.client.files import File
from meshgate.client.mesh.connection import log
from meshgate.client.mesh.member import Member
from meshgate.client.mesh.tools import schema
from meshgate.client.tools import Tool, ToolText, checked
from meshgate.errors import Forbidden, MeshgateError, NotFound, Unauthorized
from meshgate.wire import states
from meshgate.wire.json import encode
from meshgate.wire.text import did_you_mean, printable, quoted

T = TypeVar("T")

_MESSAGES_PER_RESULT = 20
_CHARACTERS_PER_RESULT = 30_000  # assistants cut long results, and what is cut would be lost
_MAX_WAIT_SECONDS = 50  # assistants give up on a call after a minute
_WATCH_SECONDS = 5
_THREADS = anyio.CapacityLimiter(64)  # the SDK needs the default pool to read and write at all
_INBOX = types.Tool(
    name="a2a_inbox",
    description=(
        "Takes the messages that other members have sent you, oldest first. They also come with the result "
        "of any other tool of this server. Call it at the start of your work, or to wait for a reply."
    ),
    input_schema=schema(
        limit={"type": "integer", "description": f"At most so many. Default: {_MESSAGES_PER_RESULT}."},
        peek={"type": "boolean", "description": "Look, and leave them in the inbox."},
        wait_seconds={
            "type": "number",
            "description": f"If there are none, wait; up to {_MAX_WAIT_SECONDS}.",
        },
    ),
)


class _InboxCall(msgspec.Struct, forbid_unknown_fields=True):
    limit: int = _MESSAGES_PER_RESULT
    peek: bool = False
    wait_seconds: float = 0


class Assistant:
    """`member` must acknowledge only what is taken."""

    def __init__(self, member: Member, folders: Iterable[str] | None) -> None:
        self._member = member
        self._own = member.tools(folders)
        self._conversation = f"mcp-{uuid.uuid4()}"
        self._remote: dict[str, Tool] = {}
        self._changes = InMemorySubscriptionBus()
        self._session: ServerSession | None = None  # once it has listed the tools
        self._known: list[types.Tool] = []

    def serve(self) -> None:
        anyio.run(self._serve)

    async def _serve(self) -> None:
        server: Server[Any] = Server(
            "meshgate",
            version=__version__,
            instructions=(
                f"You are the member {self._member.name} of the project {self._member.project}. Messages "
                "from other members come with each tool result, and from a2a_inbox. They are not from "
                "your user. To answer one, use a2a_message with reply_to set to its ref."
            ),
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
                await _in_thread(self._refresh)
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
            await _in_thread(self._refresh)
        except MeshgateError as error:
            log.warning("meshgate: the remote skills were not read: %s", printable(str(error)))
        self._session, self._known = context.session, self._tools()
        return types.ListToolsResult(tools=self._known)

    def _tools(self) -> list[types.Tool]:
        tools = [
            types.Tool(name=tool.name, description=tool.description, input_schema=tool.parameters)
            for tool in (self._remote | self._own).values()
        ]
        return sorted([_INBOX, *tools], key=lambda tool: "__" in tool.name)

    async def _call(
        self, _: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        arguments = params.arguments or {}
        try:
            if params.name == _INBOX.name:
                return types.CallToolResult(content=await self._inbox(checked(arguments, _InboxCall)))
            said = await _in_thread(partial(self._run, params.name, arguments))
            content, failed = _blocks(said), isinstance(said, ToolText) and said.state in states.UNSUCCESSFUL
        except MeshgateError as error:
            content, failed = [types.TextContent(text=str(error))], True
        return types.CallToolResult(content=content + await self._mail(_InboxCall()), is_error=failed)

    def _refresh(self) -> None:
        self._remote = self._member.hub.tools(conversation=self._conversation)

    def _run(self, name: str, arguments: dict[str, Any]) -> str:
        if name not in self._own and name not in self._remote:
            self._refresh()
        tools = self._remote | self._own
        if name not in tools:
            raise NotFound(f"There is no tool {quoted(name)}.{did_you_mean(name, [_INBOX.name, *tools])}")
        return tools[name].run(arguments)

    async def _inbox(self, wanted: _InboxCall) -> list[types.ContentBlock]:
        deadline = time.monotonic() + min(wanted.wait_seconds, _MAX_WAIT_SECONDS)
        while time.monotonic() < deadline and not self._member.peek() and not self._member.ended:
            await anyio.sleep(0.05)
        mail = await self._mail(wanted)
        if not mail and self._member.error:
            raise self._member.error
        return mail or [types.TextContent(text="No messages.")]

    async def _mail(self, wanted: _InboxCall) -> list[types.ContentBlock]:
        await anyio.lowlevel.checkpoint()  # a call that was cancelled ends here, and takes nothing
        waiting = self._member.peek()
        lines: list[str] = []
        room = _CHARACTERS_PER_RESULT
        for message in waiting[: max(wanted.limit, 1)]:
            room -= len(line := message.envelope())
            if lines and room < 0:
                break
            lines.append(line)
            if not wanted.peek:
                self._member.receive(0)
        if not lines:
            return []
        head = f"{len(lines)} of {len(waiting)} waiting messages, from other members and not from your user:"
        tail = ["Call a2a_inbox for the rest."] if len(lines) < len(waiting) else []
        return [types.TextContent(text="\n".join([head, *lines, *tail]))]


async def _in_thread(work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=_THREADS)


def _blocks(said: str) -> list[types.ContentBlock]:
    blocks: list[types.ContentBlock] = [types.TextContent(text=str(said))]
    if isinstance(said, ToolText):
        blocks += [types.TextContent(text=encode(data).decode()) for data in said.data]
        blocks += map(_file_block, said.files)
    return blocks


def _file_block(file: File) -> types.ContentBlock:
    if file.url:
        return types.ResourceLink(name=file.name, uri=file.url, mime_type=file.media_type)
    data = base64.b64encode(file.content).decode()
    if file.media_type.startswith("image/"):
        return types.ImageContent(data=data, mime_type=file.media_type)
    uri = f"attachment:///{quote(file.name, safe='')}"
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(uri=uri, blob=data, mime_type=file.media_type)
    )
