"""How a turn reaches other agents: the members of its project, and remote skills."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from meshgate.agents.children import call_tool
from meshgate.agents.durable.replay import Replay
from meshgate.agents.trace import traced
from meshgate.client.files import File
from meshgate.client.mesh.attachments import AttachmentFolder, packed
from meshgate.client.mesh.received import Received
from meshgate.client.mesh.tools import mesh_tools
from meshgate.client.tools import Tool, remote_tool
from meshgate.errors import NotFound
from meshgate.wire import mesh
from meshgate.wire.calls import GetMeshHistory, GetPeers, GetProfiles, ListTools, TakeInbox, Tell
from meshgate.wire.presets import Profile
from meshgate.wire.text import did_you_mean, new_id, quoted
from meshgate.wire.tools import ToolList


class NoSuchTool(NotFound, KeyError):
    __str__ = NotFound.__str__


class Tools(dict[str, Tool]):
    def __missing__(self, name: str) -> Tool:
        hint = did_you_mean(name, self) or f" It has: {', '.join(self) or 'none'}."
        raise NoSuchTool(f"This agent has no tool {quoted(name)}.{hint}")


class Neighbours:
    """A turn's inbox and tools, and its place in its project as the mesh tools need it."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._run = replay, replay.run
        self._attachments = AttachmentFolder()
        self._inbox_lock = threading.Lock()
        self._taken = 0
        self._run.cleanups.append(self._attachments.close)

    def inbox(self) -> list[Received]:
        with self._inbox_lock:
            messages = self._run.call(TakeInbox(*self._run.ids), list[mesh.Message])
            fresh = self._received(messages[self._taken :])
            self._taken += len(fresh)
        return fresh

    def tools(self, folders: Callable[[], list[Path]]) -> Tools:
        """`folders` gives the places that a model may attach files from."""
        run = self._run
        specs = run.call(ListTools(*run.ids), ToolList).tools
        tools = [remote_tool(spec, partial(call_tool, self._replay)) for spec in specs]
        if run.preset.project:
            on_mesh = mesh_tools(self, folders())
            if not run.start.reads_project:
                del on_mesh["a2a_history"]
            tools += on_mesh.values()
        return Tools({tool.name: traced(tool, run) for tool in tools})

    def peers(self) -> list[str]:
        names: list[str] = self._run.call(GetPeers(*self._run.ids), list[str])
        return names

    def profiles(self) -> list[Profile]:
        profiles: list[Profile] = self._run.call(GetProfiles(*self._run.ids), list[Profile])
        return profiles

    def tell(
        self,
        to: str | None,
        text: str,
        files: Sequence[File],
        reply_to: str | None,
        message_id: str | None,
        skill: str = "",
    ) -> tuple[str, list[str]]:
        target = mesh.Target("agent", to) if to else mesh.Target("project")
        content = packed(text, files)
        message_id = message_id or self._message_id((target, content, reply_to, skill))
        call = Tell(*self._run.ids, message_id, target, *content, reply_to, bool(to), skill)
        posted = self._run.call(call, mesh.Posted)
        return posted.message.message_ref, posted.recipients

    def history(
        self, *, before: str | None, after: str | None, limit: int, sender: str | None
    ) -> list[Received]:
        call = GetMeshHistory(*self._run.ids, before, after, limit, sender)
        return self._received(self._run.call(call, mesh.History).messages)

    def _message_id(self, identity: object) -> str:
        """A replay gives a message the id that it had, so the hub delivers it once."""
        replay, step = self._replay, self._replay.step
        if not self._run.preset.durable:
            return new_id()
        return replay.id_of(replay.key("tell", (identity, step and step.id), threads=True))

    def _received(self, messages: list[mesh.Message]) -> list[Received]:
        return [Received.of(message, self._attachments) for message in messages]
