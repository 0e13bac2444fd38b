"""How a turn reaches other agents: the members of its project, and remote skills."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from meshgate.agents.runtime.run import Run
from meshgate.agents.trace import traced
from meshgate.client.files import File, FileLike
from meshgate.client.mesh.attachments import AttachmentFolder, packed
from meshgate.client.mesh.received import Received
from meshgate.client.mesh.tools import mesh_tools
from meshgate.client.tools import Tool, remote_tool
from meshgate.errors import BadRequest, NotFound, Timeout
from meshgate.wire import mesh
from meshgate.wire.calls import Ask, CallTool, GetMeshHistory, GetPeers, ListTools, TakeInbox, Tell
from meshgate.wire.text import did_you_mean, new_id, quoted
from meshgate.wire.tools import ToolList, ToolRequest, ToolResult

POLL_SECONDS = 20.0


class NoSuchTool(NotFound, KeyError):
    __str__ = NotFound.__str__


class Tools(dict[str, Tool]):
    def __missing__(self, name: str) -> Tool:
        hint = did_you_mean(name, self) or f" It has: {', '.join(self) or 'none'}."
        raise NoSuchTool(f"This agent has no tool {quoted(name)}.{hint}")


class Neighbours:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._attachments = AttachmentFolder()
        self._inbox_lock = threading.Lock()
        self._taken = 0
        run.cleanups.append(self._attachments.close)

    def ask(self, name: str, text: str, files: Iterable[FileLike], timeout: float | None) -> Received:
        run = self._run
        if not run.preset.project:
            raise BadRequest(
                f'{run.preset.name} is in no project, so it cannot ask. Add @agent(project="main").'
            )
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        question = Ask(*run.ids, new_id(), mesh.Target("agent", name), *packed(text, files))
        while True:
            question.wait = max(0.0, min(POLL_SECONDS, deadline - time.monotonic()))
            if answer := run.call(question, mesh.Message | None, deadline):
                return Received.of(answer, self._attachments).check()
            if time.monotonic() >= deadline:
                raise Timeout(f"{name} did not answer within {timeout:g} s.")

    def inbox(self) -> list[Received]:
        with self._inbox_lock:
            messages = self._run.call(TakeInbox(*self._run.ids), list[mesh.Message])
            fresh = self._received(messages[self._taken :])
            self._taken += len(fresh)
        return fresh

    def tools(self, folders: Callable[[], list[Path]]) -> Tools:
        """`folders` gives the places that a model may attach files from."""
        run = self._run
        tools = [remote_tool(spec, self._call_tool) for spec in run.call(ListTools(*run.ids), ToolList).tools]
        if run.preset.project:
            on_mesh = mesh_tools(self, folders())
            if not run.start.reads_project:
                del on_mesh["a2a_history"]
            tools += on_mesh.values()
        return Tools({tool.name: traced(tool, run) if run.start.trace else tool for tool in tools})

    def peers(self) -> list[str]:
        names: list[str] = self._run.call(GetPeers(*self._run.ids), list[str])
        return names

    def tell(
        self, to: str | None, text: str, files: Sequence[File], reply_to: str | None, message_id: str | None
    ) -> tuple[str, list[str]]:
        target = mesh.Target("agent", to) if to else mesh.Target("project")
        call = Tell(*self._run.ids, message_id or new_id(), target, *packed(text, files), reply_to, bool(to))
        posted = self._run.call(call, mesh.Posted)
        return posted.message.message_ref, posted.recipients

    def history(
        self, *, before: str | None, after: str | None, limit: int, sender: str | None
    ) -> list[Received]:
        call = GetMeshHistory(*self._run.ids, before, after, limit, sender)
        return self._received(self._run.call(call, mesh.History).messages)

    def _call_tool(self, name: str, request: ToolRequest) -> ToolResult:
        result: ToolResult = self._run.call(CallTool(*self._run.ids, name, request), ToolResult)
        return result

    def _received(self, messages: list[mesh.Message]) -> list[Received]:
        return [Received.of(message, self._attachments) for message in messages]
