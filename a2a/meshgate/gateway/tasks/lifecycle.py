"""The life of a task, as writes. Every turn runs through here, whoever asked for it."""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any, Protocol

from msgspec.structs import replace

from meshgate.errors import Canceled, TaskNotCancelable
from meshgate.gateway.stats import Stats
from meshgate.gateway.tasks import chains, event_log
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Session, Tally, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states, worker
from meshgate.wire.text import iso, new_id


def session_id(inbound: str, owner: str, context_id: str) -> str:
    return blake2b(f"{inbound}\0{owner}\0{context_id}".encode(), digest_size=12).hexdigest()


def running(live: Memory, task_id: str, run: int) -> Task:
    task = live.get(Task, task_id)
    if task is None or task.run != run or task.phase != "running":
        raise Canceled("This turn has ended: it was canceled, timed out or was given up.")
    return task


class Executor(Protocol):
    """Runs turns: on a worker, a mesh member or a remote agent."""

    def dispatch(self, tx: Tx, preset: str) -> None:
        """Starts the preset's tasks that are ready, as far as there is room."""

    def stop(self, tx: Tx, task: Task) -> None:
        """Gives up a task that is being ended from outside: cancelled, say, or timed out."""


class Lifecycle:
    def __init__(self, stats: Stats) -> None:
        self.executors: dict[str, Executor] = {}
        self.on_settled: list[Callable[[Tx, Task, list[a2a.Part]], None]] = []  # with its closing message
        self._stats = stats

    def submit(self, tx: Tx, task: Task, message: a2a.Message, *, new_context: bool = False) -> Task:
        """Begins a turn: of a task that is not stored yet, or of one that waits for input."""
        now = tx.now()
        if task.turn:
            _count(tx, task, -1)
        else:
            tx.after(partial(self._stats.task_created, task))
        if task.session:
            key = task.context_id, task.inbound, task.owner
            session = (None if new_context else tx.get(Session, key)) or Session(*key, task.session, now, now)
            tx.put(replace(session, updated=now, tasks=session.tasks + (not task.turn)))
        message = replace(message, task_id=task.id, context_id=task.context_id)
        seq = event_log.append(tx, task, "message", a2a.StreamResponse(message=message), now)
        busy = tx.live.group(Task, "session", task.session)
        task = replace(
            task,
            state=states.SUBMITTED,
            updated=now,
            submitted=now,
            seq=seq,
            input=seq,
            turn=task.turn + 1,
            attempt=0,
            active=True,
            phase="held" if busy else "ready",
            status_text="",
        )
        tx.put(task)
        if task.chain and (circle := chains.fault(tx.live, task)):
            return self.fail(tx, task, "circle", circle)
        self._dispatch(tx, task)
        return task

    def set_status(
        self,
        tx: Tx,
        task: Task,
        state: a2a.State,
        parts: Sequence[a2a.Part] = (),
        trace: dict[str, Any] | None = None,
        **changes: Any,
    ) -> Task:
        assert state in states.MOVES[task.state], f"{task.state} cannot become {state}"
        now = tx.now()
        said = a2a.Message(new_id(), "ROLE_AGENT", list(parts), task.context_id, task.id) if parts else None
        status = a2a.TaskStatus(state, said, iso(now))
        update = a2a.StatusUpdate(task.id, status, task.context_id, trace and {a2a.TRACE_EXTENSION: trace})
        kind: Any = "settled" if state in states.SETTLED else "trace" if trace else "status"
        seq = event_log.append(tx, task, kind, a2a.StreamResponse(status_update=update), now)
        text = a2a.text_of(said.parts)[:1000].replace("\0", " ") if said else ""
        return tx.put(replace(task, state=state, updated=now, seq=seq, status_text=text, **changes))

    def add_artifact(self, tx: Tx, task: Task, chunk: worker.Chunk, **changes: Any) -> Task:
        # A later turn adds to the task's output. Another attempt at the same turn replaces its own.
        artifact_id = chunk.artifact if task.turn == 1 else f"{chunk.artifact}-{task.turn}"
        artifact = a2a.Artifact(artifact_id, chunk.parts, chunk.artifact)
        update = a2a.ArtifactUpdate(task.id, artifact, task.context_id, chunk.append, chunk.last)
        seq = event_log.append(tx, task, "artifact", a2a.StreamResponse(artifact_update=update), task.updated)
        return tx.put(replace(task, seq=seq, **changes))

    def settle(
        self, tx: Tx, task: Task, state: a2a.State, parts: Sequence[a2a.Part] = (), **changes: Any
    ) -> Task:
        """Ends the turn, and gives its place to the next."""
        before = task
        if not task.active:
            _count(tx, task, -1)
        task = self.set_status(tx, task, state, parts, active=False, phase="", worker="", **changes)
        _count(tx, task, 1)
        tx.after(partial(self._stats.task_settled, task, task.updated - task.submitted))
        if before.active:
            for listener in self.on_settled:
                listener(tx, task, list(parts))
            self._promote(tx, task)
        return task

    def finish(self, tx: Tx, task: Task, state: a2a.State, parts: list[a2a.Part]) -> None:
        """Settles a turn whose whole answer came at once: its result, its question, or why it failed."""
        if state == states.COMPLETED:
            task = self.add_artifact(tx, task, worker.Chunk(task.id, task.run, 0, "result", parts, last=True))
            parts = []
        self.settle(tx, task, state, parts, error="executor" if state == states.FAILED else "")

    def fail(self, tx: Tx, task: Task, code: str, why: str, state: a2a.State = states.FAILED) -> Task:
        """Ends a task from outside its agent."""
        self.executors[task.executor].stop(tx, task)
        return self.settle(tx, task, state, [a2a.Part(why)], error=code)

    def cancel(self, tx: Tx, task: Task) -> Task:
        if task.state in states.TERMINAL:
            raise TaskNotCancelable(f"The task {task.id} has ended already, as {task.state}.")
        return self.fail(tx, task, "canceled", "The task was canceled.", states.CANCELED)

    def try_again(self, tx: Tx, task: Task, why: str) -> None:
        self.set_status(tx, task, states.SUBMITTED, [a2a.Part(why)], phase="ready", worker="")
        self._dispatch(tx, task)

    def _dispatch(self, tx: Tx, task: Task) -> None:
        tx.later(self.executors[task.executor].dispatch, task.preset)

    def start(self, tx: Tx, task: Task, worker_id: str = "") -> Task:
        return self.set_status(
            tx,
            task,
            states.WORKING,
            phase="running",
            worker=worker_id,
            run=task.run + 1,
            attempt=task.attempt + 1,
            output=0,
            started=tx.now(),
        )

    def _promote(self, tx: Tx, ended: Task) -> None:
        """A session's tasks are in their order of arrival, so only the first may run."""
        following = tx.live.first(Task, "session", ended.session)
        if following and following.phase == "held":
            tx.put(replace(following, phase="ready"))
        self._dispatch(tx, ended)


def _count(tx: Tx, task: Task, step: int) -> None:
    key = task.inbound, task.owner, task.state
    tally = tx.get(Tally, key)
    tx.put(Tally(*key, (tally.count if tally else 0) + step))
