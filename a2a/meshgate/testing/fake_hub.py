"""Stands in for the hub while a test runs one turn."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from meshgate.agents.runtime.run import Run
from meshgate.agents.runtime.sessions import Sessions
from meshgate.agents.turn import as_text
from meshgate.client.a2a.result import Result
from meshgate.errors import BadRequest, RecipientNotPresent
from meshgate.wire import a2a, calls, mesh, states
from meshgate.wire import worker as wire
from meshgate.wire.content import pack, unpack
from meshgate.wire.fold import Fold
from meshgate.wire.json import encode
from meshgate.wire.text import new_id, now_us, quoted
from meshgate.wire.tools import ToolList, ToolResult, ToolSpec

Peer = Callable[[str, list[tuple[str, bytes]]], Result]

_PROMPT = {"type": "object", "properties": {"prompt": {"type": "string"}}, "required": ["prompt"]}
_decode = msgspec.json.Decoder(wire.WorkerFrame).decode


class FakeHub:
    """The `Host` of one run. Its output is encoded and decoded, as on the way to a hub."""

    max_output_bytes = 64 << 20

    def __init__(
        self,
        sessions: Sessions,
        history: list[a2a.Message],
        peers: Mapping[str, Peer],
        tools: Mapping[str, Callable[[str], str]],
    ) -> None:
        self.sessions = sessions
        self.progress: list[str] = []
        self.saved: dict[str, Any] | None = None
        self.end: wire.End | None = None
        self._history, self._peers, self._tools = history, peers, tools
        self._fold = Fold()

    def put(self, run: Run, output: wire.Output, *, final: bool) -> None:
        match _decode(encode(output)):
            case wire.Chunk() as chunk:
                artifact = a2a.Artifact(chunk.artifact, chunk.parts, chunk.artifact)
                update = a2a.ArtifactUpdate(chunk.task, artifact, append=chunk.append)
                self._fold.add(a2a.StreamResponse(artifact_update=update))
            case wire.Progress(text=text):
                self.progress.append(text)
            case wire.Save(state=state):
                self.saved = state
            case wire.End() as end:
                self.end, run.ended = end, True

    def wait(self, run: Run, unstored: int) -> None:
        pass

    def call(self, run: Run, call: calls.Call, kind: Any, deadline: float) -> Any:
        match call:
            case calls.GetHistory():
                return self._history
            case calls.GetPeers():
                return list(self._peers)
            case calls.Ask():
                return self._ask(run, call)
            case calls.ListTools():
                return ToolList(
                    [ToolSpec(name, one.__doc__ or "", _PROMPT) for name, one in self._tools.items()]
                )
            case calls.CallTool():
                return ToolResult(self._tools[call.name](call.request.prompt), states.COMPLETED)
        raise BadRequest("That needs a hub. Test it with meshgate.testing.temporary_hub.")

    def task(self, start: wire.Start) -> a2a.Task:
        assert self.end
        state: a2a.State = states.FAILED if self.end.silent else self.end.state
        parts = [a2a.Part(wire.NO_REPLY)] if self.end.silent else self.end.parts
        context = start.message.context_id
        said = a2a.Message(new_id(), "ROLE_AGENT", parts, context, start.task) if parts else None
        update = a2a.StatusUpdate(start.task, a2a.TaskStatus(state, said), context)
        self._fold.add(a2a.StreamResponse(status_update=update))
        return self._fold.task()

    def _ask(self, run: Run, ask: calls.Ask) -> mesh.Message:
        name, project = ask.target.name, run.preset.project
        if name not in self._peers:
            raise RecipientNotPresent(f"Nobody is named {quoted(name)}. Give it to run(), in peers=.")
        result = self._peers[name](*unpack(ask.payload, ask.attachments))
        files = [(file.name, file.content) for file in result.files if not file.url]
        text = (
            result.status_text if result.state in states.UNSUCCESSFUL else as_text(result.text, result.data)
        )
        sender, target = mesh.Peer(name, name), mesh.Target("agent", run.preset.name)
        content = pack(text if text.strip() else "(no text)", files)
        return mesh.Message(
            new_id(),
            f"{project}:2",
            project,
            2,
            sender,
            target,
            *content,
            now_us() // 1000,
            f"{project}:1",
            True,
            result.state,
        )
