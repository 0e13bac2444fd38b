"""Stands in for the hub during one run of a test's task."""

import math
import threading
import time
from typing import Any

import msgspec

from meshgate.agents.definition import by_name
from meshgate.agents.runtime.run import Run
from meshgate.errors import BadRequest, Conflict, RecipientNotPresent, Timeout
from meshgate.testing.fake_task import FakeCall, FakeConversation, FakeQuestion, FakeTask
from meshgate.wire import a2a, calls, states
from meshgate.wire import worker as wire
from meshgate.wire.json import encode
from meshgate.wire.presets import Profile
from meshgate.wire.text import new_id, quoted
from meshgate.wire.tools import ToolList, ToolResult, ToolSpec

_PROMPT = {"type": "object", "properties": {"prompt": {"type": "string"}}, "required": ["prompt"]}
_decode = msgspec.json.Decoder(wire.WorkerFrame).decode


class FakeHub:
    """The `Host` of one run. All is encoded and decoded, as on the way to a hub and back."""

    max_output_bytes = 64 << 20
    hold_seconds = 0.0  # so a durable run suspends at every wait
    draining = apart = False

    def __init__(self, task: FakeTask) -> None:
        self._task, self._scene = task, task.scene
        self.sessions, self.transfers = task.talk.sessions, task.scene.files
        self.over = threading.Event()  # another thread may still be storing the suspension
        self._lock = threading.Lock()

    def put(self, run: Run, output: wire.Output, *, final: bool) -> None:
        with self._lock:
            if not run.ended:
                run.ended = isinstance(output, wire.End | wire.Suspend)
                self._record(_decode(encode(output)))
            if run.ended:
                self.over.set()

    def store(self, run: Run, output: wire.Output) -> None:
        self.put(run, output, final=False)
        if self._scene.crash and not run.ended:
            run.ended = True  # so the hub hears no more of it
            run.suspend(wire.Suspend(*run.ids, 0))

    def wait(self, run: Run, unstored: int) -> None:
        pass

    def call(self, run: Run, call: calls.Call, kind: Any, deadline: float) -> Any:
        sent = msgspec.json.decode(encode(call), type=calls.AnyCall)
        return msgspec.json.decode(encode(self._answer(sent, deadline)), type=kind)

    def _record(self, output: wire.WorkerFrame) -> None:
        task = self._task
        match output:
            case wire.Chunk():
                artifact = a2a.Artifact(output.artifact, output.parts, output.artifact)
                update = a2a.ArtifactUpdate(task.id, artifact, append=output.append)
                task.fold.add(a2a.StreamResponse(artifact_update=update))
                task.start.mark = output.mark
            case wire.Progress():
                task.progress.append(output.text)
                task.start.mark = output.mark or task.start.mark
            case wire.Step():
                task.journal[output.key] = output.value
                task.steps += [output.name] * (output.kind == "step")
            case wire.Save():
                task.saved = output.state
            case wire.Suspend():
                task.suspended = output
            case wire.End():
                task.end = output

    def _answer(self, call: calls.AnyCall, deadline: float) -> Any:
        task, scene = self._task, self._scene
        match call:
            case calls.GetHistory():
                return task.history
            case calls.GetPeers():
                return list(scene.peers)
            case calls.GetProfiles():
                presets = {
                    name: next(iter(by_name([one]).values())).preset for name, one in scene.peers.items()
                }
                return [Profile(name, one.description, one.skills) for name, one in presets.items()]
            case calls.ListTools():
                return ToolList(
                    [ToolSpec(name, one.__doc__ or "", _PROMPT) for name, one in scene.tools.items()]
                )
            case calls.GetJournal():
                return calls.Journal(task.journal)
            case calls.AskQuestion():
                return self._question(call)
            case calls.StartChild():
                task.visited.add(call.key)
                return self._tool(call) if call.tool else self._state(self._start(call), call.wait, deadline)
            case calls.AwaitChild():
                return self._state(call.after, call.wait, deadline)
            case calls.CancelChild():
                return next(one.child for one in task.calls if one.child.id == call.child).cancel()
        raise BadRequest("That needs a hub. Test it with meshgate.testing.temporary_hub.")

    def _question(self, call: calls.AskQuestion) -> calls.QuestionState:
        task = self._task
        due = math.inf if call.timeout is None else task.now + int(call.timeout * 1e6)
        task.visited.add(call.key)
        return task.questions.setdefault(
            call.key, FakeQuestion(call, calls.QuestionState(call.key), due)
        ).state

    def _tool(self, call: calls.StartChild) -> calls.ChildState:
        assert call.tool
        results = self._task.tool_results
        if call.key not in results:
            result = ToolResult(self._scene.tools[call.name](call.tool.prompt), states.COMPLETED)
            done = a2a.Task(new_id(), a2a.TaskStatus(states.COMPLETED))
            results[call.key] = calls.ChildState(done.id, 0, done, tool=result)
        return results[call.key]

    def _start(self, call: calls.StartChild) -> int:
        """Gives the call's place among those of the turn, which serves as its `after`."""
        task = self._task
        with self._lock:
            keys = [one.key for one in task.calls]
            if call.key in keys:
                return keys.index(call.key)
            task.calls.append(FakeCall(call.key, self._answered(call) or self._new_child(call)))
            return len(keys)

    def _answered(self, call: calls.StartChild) -> FakeTask | None:
        task = self._task
        child = next((one.child for one in task.calls if one.child.id == call.reply_to), None)
        if child and (question := child.question_for_caller()):
            child.answer(question, call.parts)
        elif child and child.end and child.end.state in states.INTERRUPTED:
            child.submit(call.parts, call.skill, task.preset.name)
        elif call.reply_to and not call.kept:
            raise Conflict(
                "That child waits for no answer. Call answer() only after result() gave a question."
            )
        else:
            return None
        child.now = max(child.now, task.now)
        return child

    def _new_child(self, call: calls.StartChild) -> FakeTask:
        task, peers = self._task, self._scene.peers
        if call.name not in peers:
            raise RecipientNotPresent(f"Nobody is named {quoted(call.name)}. Give it to run(), in peers=.")
        talk = task.talk.kept.setdefault(call.name, FakeConversation()) if call.kept else FakeConversation()
        child = FakeTask(peers[call.name], self._scene, talk, task)
        child.submit(call.parts, call.skill, task.preset.name)
        return child

    def _state(self, place: int, wait: float, deadline: float) -> calls.ChildState:
        """A durable parent learns the outcome only once it has been suspended. Any other waits here."""
        task, call = self._task, self._task.calls[place]
        if task.preset.durable:
            self.over.wait(0 if call.outcome else wait)
        elif not call.outcome:
            if not wait and deadline == math.inf:  # `turn.start`
                return calls.ChildState(call.child.id, place)
            limit = task.now + max(deadline - time.monotonic(), 0) * 1e6
            if not task.settle(call, limit):
                name = call.child.preset.name
                if limit == math.inf:
                    raise BadRequest(f"{name} waits for a person's answer. Give it to run(), in answers=.")
                task.now = int(limit)
                raise Timeout(f"{name} did not answer in time.")
            task.now = max(task.now, call.child.now)
        return calls.ChildState(call.child.id, place, call.outcome)
