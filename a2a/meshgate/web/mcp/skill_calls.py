"""Calls a skill for `tools/call`. Its question goes to the client's user if it can, and else to the model."""

from typing import Any, NamedTuple

import gevent
import msgspec
from msgspec import UNSET

from meshgate.client.tools import checked, request_for
from meshgate.control.core import Core
from meshgate.errors import InvalidParams
from meshgate.gateway.access.admission import Call
from meshgate.gateway.catalog.outbounds import RemoteTool
from meshgate.web.direct.held_remote_call import HeldRemoteCall
from meshgate.web.direct.held_task import HeldTask
from meshgate.web.mcp.catalog import WRAPPED, InboundTool
from meshgate.web.mcp.open_calls import OpenCall
from meshgate.wire import a2a, states
from meshgate.wire.json import encode
from meshgate.wire.mcp import Json, tool_result
from meshgate.wire.text import new_id, quoted
from meshgate.wire.tools import ToolRequest, ToolSpec

_ANSWER = "answer"
_FORM = {
    "type": "object",
    "properties": {_ANSWER: {"type": "string", "title": "Answer"}},
    "required": [_ANSWER],
}


class _Settled(NamedTuple):
    """A task that has ended, or has asked."""

    state: str
    task_id: str
    text: str  # its output, its question, or why it failed
    parts: list[a2a.Part]


class _Resumed(msgspec.Struct, array_like=True):
    """The `requestState` of a question. Whose task it is, is checked as for any other answer."""

    task_id: a2a.Id
    message_id: a2a.Id  # of the answer, so that a repeated one cannot answer the next question


class SkillCall:
    """A subclass knows how to reach its kind of skill."""

    def __init__(self, core: Core, call: OpenCall, spec: ToolSpec) -> None:
        self.core, self.call, self.spec = core, call, spec
        self.conversation = ""

    def send(self, request: ToolRequest, message_id: str) -> _Settled:
        raise NotImplementedError

    def cancel(self, task_id: str) -> None:
        raise NotImplementedError

    def run(self, arguments: Json) -> Json:
        message = self.call.message
        if (named := arguments.pop(self.spec.added("conversation"), None)) is not None:
            self.conversation = checked({"conversation": named}, dict[str, a2a.Id])["conversation"]
        if message.stateless and (state := message.params.get("requestState")) is not None:
            responses = message.params.get("inputResponses")
            settled = self._answered(_resumed(state), isinstance(responses, dict) and responses.get(_ANSWER))
        else:
            settled = self.send(request_for(self.spec, arguments), new_id())
        while settled.state == states.INPUT_REQUIRED and message.elicits:
            resumed = _Resumed(settled.task_id, new_id())
            params = {"message": settled.text, "requestedSchema": _FORM}
            request = {"method": "elicitation/create", "params": params}
            if message.stateless:
                state = encode(resumed).decode()
                return {
                    "resultType": "input_required",
                    "inputRequests": {_ANSWER: request},
                    "requestState": state,
                }
            if self.call.hung_up or (response := self.call.ask(request)) is None:
                break
            settled = self._answered(resumed, response)
        return self.result(settled)

    def result(self, settled: _Settled) -> Json:
        if settled.state in states.INTERRUPTED:
            field = self.spec.added("taskAnswer") if self.spec.input_type else "prompt"
            how = f"call this tool again with {self.spec.added('taskId')} {quoted(settled.task_id, 512)}"
            text = (
                f"[{states.plain(settled.state)}] {settled.text}\nTo answer, {how} and the answer as {field}."
            )
            return tool_result(text, settled.parts)
        return tool_result(settled.text, settled.parts, failed=settled.state != states.COMPLETED)

    def _answered(self, resumed: _Resumed, response: Any) -> _Settled:
        match response:
            case {"action": "accept", "content": {"answer": str(text)}}:
                return self.send(ToolRequest(text, resumed.task_id), resumed.message_id)
            case {"action": "decline" | "cancel"}:
                self.cancel(resumed.task_id)
                why = "The user did not answer the agent's question, so its task was cancelled."
                return _Settled(states.CANCELED, resumed.task_id, why, [])
        raise InvalidParams('The response needs an action, and with "accept" the content {"answer": "..."}.')


class InboundSkillCall(SkillCall):
    def __init__(self, core: Core, call: OpenCall, tool: InboundTool, admitted: Call) -> None:
        super().__init__(core, call, tool.spec)
        self._tool, self._admitted = tool, admitted

    def send(self, request: ToolRequest, message_id: str) -> _Settled:
        context = "" if request.task_id else self.conversation
        metadata = {"skill": self._tool.skill.id}
        message = a2a.Message(
            message_id, "ROLE_USER", request.message_parts, context, request.task_id, metadata
        )
        held = HeldTask(self.core, self._admitted, "tools/call")
        self.call.on_cancel(held.cancel)
        task = self._followed(held, message) if self.call.wants_progress else held.run(message)
        state, said = task.status.state, task.status.message.parts if task.status.message else []
        if state in states.UNSUCCESSFUL:
            reason = a2a.text_of(said) or "no reason was given"
            return _Settled(state, task.id, f"The task ended as {states.plain(state)}: {reason}", [])
        made = [part for artifact in task.artifacts or () for part in artifact.parts]
        parts = made + said if state == states.COMPLETED else said
        return _Settled(state, task.id, "\n".join(map(_line, parts)), parts)

    def cancel(self, task_id: str) -> None:
        held = HeldTask(self.core, self._admitted, "tools/call")
        held.accepted(task_id)
        held.cancel()

    def result(self, settled: _Settled) -> Json:
        """Clients refuse a result that lacks what the output schema promises, unless it is an error."""
        result = super().result(settled)
        if self._tool.skill.output_schema is None:
            return result
        data = [part.data for part in settled.parts if part.data is not UNSET]
        if settled.state != states.COMPLETED or not data:
            return result | {"isError": True}
        return result | {"structuredContent": {WRAPPED: data[-1]} if self._tool.wraps_result else data[-1]}

    def _followed(self, held: HeldTask, message: a2a.Message) -> a2a.Task:
        """Tells the client of each `turn.progress`, and of each piece of text before the last."""
        for events in held.stream(message):
            self.call.begin()
            for event in events:
                parts = []
                if (update := event.status_update) and update.status.state in states.ACTIVE:
                    parts = update.status.message.parts if update.status.message else []
                elif (chunk := event.artifact_update) and not chunk.last_chunk:
                    parts = chunk.artifact.parts
                if text := a2a.text_of(parts):
                    self.call.progress(text)
        return held.fold.task()


class RemoteSkillCall(SkillCall):
    def __init__(self, core: Core, call: OpenCall, tool: RemoteTool) -> None:
        super().__init__(core, call, tool.spec)
        self._outbound = tool.outbound

    def send(self, request: ToolRequest, message_id: str) -> _Settled:
        held = HeldRemoteCall(self.core, self.call.caller, self.call.environ)
        self.call.on_cancel(held.cancel)
        self.call.begin()
        request.conversation = self.conversation
        told = held.run(self.spec.name, request)
        question = told.text.partition("] ")[2]  # after the words that tell a model of the task
        return _Settled(
            told.state, told.task_id, question if told.state in states.INTERRUPTED else told.text, told.parts
        )

    def cancel(self, task_id: str) -> None:
        gevent.spawn(self.core.gateway.remotes.cancel, self._outbound, task_id, "")


def _resumed(state: Any) -> _Resumed:
    try:
        return msgspec.json.decode(state, type=_Resumed)
    except (TypeError, ValueError, RecursionError):
        raise InvalidParams("requestState: send it back as it came.") from None


def _line(part: a2a.Part) -> str:
    if part.text is not None:
        return part.text
    if part.data is not UNSET:
        return encode(part.data).decode()
    where = part.url if part.raw is None else f"{len(part.raw)} bytes"
    return f"[file {quoted(part.filename)}, {part.media_type or 'unknown type'}, {where}]"
