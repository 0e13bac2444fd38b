"""The life of a task, as writes. Every turn runs through here, whoever asked for it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any, Protocol

from msgspec.structs import replace

from meshgate.errors import Canceled, TaskNotCancelable
from meshgate.gateway.stats import Stats
from meshgate.gateway.tasks import chains, event_log
from meshgate.gateway.tasks.queues import Queues
from meshgate.gateway.workflows import questions
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Phase, Project, Session, Tally, Task, TaskDetails
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states, worker
from meshgate.wire.json import encode
from meshgate.wire.text import iso, new_id

_FRESH_TURN = {
    **dict.fromkeys(("began", "attempt", "deaths", "used", "steps"), 0),
    "suspect": False,
    "resumed": False,
    "mark": "",
}


def session_id(inbound: str, owner: str, context_id: str) -> str:
    return blake2b(f"{inbound}\0{owner}\0{context_id}".encode(), digest_size=12).hexdigest()


def conversation_id(live: Memory, task: Task) -> str:
    """Names the task's conversation, also for an isolated agent. A project made again has new ones."""
    project = live.get(Project, task.project) if task.origin == "mesh" else None
    return task.session or session_id(
        task.inbound, f"{task.owner}{project.created if project else ''}", task.context_id
    )


def still_running(live: Memory, task_id: str, run: int) -> Task | None:
    """The task, unless that run of it is over."""
    task = live.get(Task, task_id)
    return task if task and task.run == run and task.phase == "running" else None


def running(live: Memory, task_id: str, run: int) -> Task:
    if (task := still_running(live, task_id, run)) is None:
        raise Canceled("This turn has ended: it was canceled, timed out or was given up.")
    return task


class Executor(Protocol):
    """Runs turns: on a worker, a mesh member or a remote agent."""

    def dispatch(self, tx: Tx, preset: str) -> None:
        """Starts the preset's tasks that are ready, as far as there is room."""

    def stop(self, tx: Tx, task: Task) -> None:
        """Gives up a task that is being ended from outside: cancelled, say, or timed out."""


class Lifecycle:
    def __init__(self, stats: Stats, queues: Queues) -> None:
        self.queues = queues
        self.executors: dict[str, Executor] = {}
        self.on_settled: list[
            Callable[[Tx, Task, list[a2a.Part]], None]
        ] = []  # a turn, with its closing message
        self.on_ended: list[Callable[[Tx, Task], None]] = []  # a task, for good
        self.run_seconds: dict[tuple[str, int], float] = {}  # by task and run, as `Deadlines` counts them
        self._stats = stats

    def submit(
        self,
        tx: Tx,
        task: Task,
        message: a2a.Message,
        details: worker.Details | None = None,
        *,
        new_context: bool = False,
        by: worker.Caller | None = None,
    ) -> Task:
        """Gives a message to a task that is not stored yet, or to one that waits for input.

        It begins a turn, unless it answers a durable turn's question. `by` answers in its caller's place.
        """
        now = tx.now()
        if task.turn:
            _count(tx, task, -1)
        else:
            tx.after(partial(self._stats.task_created, task))
        session = None
        if task.session:
            key = task.context_id, task.inbound, task.owner
            session = (None if new_context else tx.get(Session, key)) or Session(*key, task.session, now, now)
            tx.put(replace(session, updated=now, tasks=session.tasks + (not task.turn)))
        message = replace(message, task_id=task.id, context_id=task.context_id)
        event = event_log.append(tx, task, "message", a2a.StreamResponse(message=message), now)
        turn: dict[str, Any]
        if task.question:
            groups = details.groups if details else []
            questions.close(
                tx, task.question, message.parts, by or worker.Caller(task.caller, task.caller_name, groups)
            )
            task = replace(tx.need(Task, task.id), mesh_sequence=task.mesh_sequence, hooks=task.hooks)
            turn = {"question": "", "resumed": True}
        else:
            if details:
                tx.put(TaskDetails(task.id, details))
            turn = {
                "input": event.seq,
                "turn": task.turn + 1,
                "details": bool(details),
                "short": task.id[-8:],
            }
            turn["traceparent"] = details.traceparent if details else ""
            turn |= _FRESH_TURN if task.turn else {}
        size = event.size + (len(encode(details)) if details else 0)
        task = self._enqueue(
            tx,
            task,
            session,
            state=states.SUBMITTED,
            updated=now,
            seq=event.seq,
            heard=event.seq,
            input_size=size,
            **turn,
        )
        if task.chain and not task.tool and (circle := chains.fault(tx.live, task)):
            return self.fail(tx, task, "circle", circle)
        return task

    def suspend(self, tx: Tx, task: Task, why: str, question: str = "") -> None:
        """Takes a running task out of memory, its slot and its session. A `question` is put to its caller."""
        counted = self.run_seconds.get((task.id, task.run), task.ran) + 1  # it may lag by a sweep
        rest: dict[str, Any] = {
            "used": task.used + min(max(tx.now() - task.started, 0), int(counted * 1e6)),
            "suspect": False,
            "deaths": 0,
        }
        if question:
            self.settle(tx, task, states.INPUT_REQUIRED, [a2a.Part(why)], question=question, **rest)
            return
        rest |= {"active": False, "phase": "suspended", "worker": ""}
        _count(tx, self.set_status(tx, task, states.WORKING, [a2a.Part(why)], **rest), 1)
        self._release(tx, task)

    def resume(self, tx: Tx, task: Task) -> None:
        """Queues a task that is suspended, or whose caller has let its question time out."""
        _count(tx, task, -1)
        if task.question:
            task = self.set_status(tx, task, states.SUBMITTED, question="")
        self._enqueue(tx, task, session_of(tx, task), resumed=True)

    def _enqueue(self, tx: Tx, task: Task, session: Session | None, **changes: Any) -> Task:
        phase: Phase = "held" if tx.live.group(Task, "session", task.session) else "ready"
        home = session.worker if session else ""
        self.dispatch(tx, task)
        return tx.put(
            replace(task, active=True, phase=phase, submitted=tx.now(), home=home, status_text="", **changes)
        )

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
        seq = event_log.append(tx, task, kind, a2a.StreamResponse(status_update=update), now).seq
        text = a2a.text_of(said.parts)[:1000].replace("\0", " ") if said else ""
        return tx.put(replace(task, state=state, updated=now, seq=seq, status_text=text, **changes))

    def add_artifact(self, tx: Tx, task: Task, chunk: worker.Chunk, **changes: Any) -> Task:
        # A later turn adds to the task's output. Another attempt at the same turn replaces its own.
        artifact_id = chunk.artifact if task.turn == 1 else f"{chunk.artifact}-{task.turn}"
        artifact = a2a.Artifact(artifact_id, chunk.parts, chunk.artifact)
        update = a2a.ArtifactUpdate(task.id, artifact, task.context_id, chunk.append, chunk.last)
        row = event_log.append(tx, task, "artifact", a2a.StreamResponse(artifact_update=update), tx.now())
        return tx.put(replace(task, seq=task.seq + 1, tail=row.seq if chunk.append else 0, **changes))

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
        if before.phase in ("ready", "running"):
            self._release(tx, before)
        if before.state in states.ACTIVE:
            for listener in self.on_settled:
                listener(tx, task, list(parts))
        if state in states.TERMINAL:
            for ended in self.on_ended:
                ended(tx, task)
        return task

    def finish(
        self, tx: Tx, task: Task, state: a2a.State, parts: list[a2a.Part], error: str = "executor"
    ) -> None:
        """Settles a turn whose whole answer came at once: its result, its question, or why it failed."""
        if state == states.COMPLETED:
            task = self.add_artifact(tx, task, worker.Chunk(task.id, task.run, 0, "result", parts, last=True))
            parts = []
        self.settle(tx, task, state, parts, error=error if state == states.FAILED else "")

    def fail(self, tx: Tx, task: Task, code: str, why: str, state: a2a.State = states.FAILED) -> Task:
        """Ends a task from outside its agent."""
        self.executors[task.executor].stop(tx, task)
        return self.settle(tx, task, state, [a2a.Part(why)], error=code)

    def cancel(self, tx: Tx, task: Task) -> Task:
        if task.state in states.TERMINAL:
            raise TaskNotCancelable(f"The task {task.id} has ended already, as {task.state}.")
        return self.fail(tx, task, "canceled", "The task was canceled.", states.CANCELED)

    def cancel_all(self, tx: Tx, task_ids: Iterable[str]) -> None:
        """Those that have not ended. Ending one may end others, so each is read afresh."""
        for task_id in list(task_ids):
            if (task := tx.get(Task, task_id)) and task.state not in states.TERMINAL:
                self.cancel(tx, task)

    def try_again(self, tx: Tx, task: Task, why: str, **changes: Any) -> None:
        changes |= {"phase": "ready", "worker": "", "resumed": False}
        self.dispatch(tx, self.set_status(tx, task, states.SUBMITTED, [a2a.Part(why)], **changes))

    def dispatch(self, tx: Tx, task: Task) -> None:
        """Has the task's executor fill its free slots, at the end of this batch."""
        tx.later(self.executors[task.executor].dispatch, task.preset)

    def start(self, tx: Tx, task: Task, worker_id: str = "") -> Task:
        now = tx.now()
        return self.set_status(
            tx,
            task,
            states.WORKING,
            phase="running",
            worker=worker_id,
            run=task.run + 1,
            attempt=task.attempt + (not task.resumed),
            output=0,
            ran=0,
            started=now,
            began=task.began or now,
        )

    def _release(self, tx: Tx, task: Task) -> None:
        """A session runs one task at a time. This one has given up its place there, and its slot."""
        if task.session in self.queues.held and (following := self.queues.next_held(task.session)):
            session = session_of(tx, following)
            self.dispatch(
                tx, tx.put(replace(following, phase="ready", home=session.worker if session else ""))
            )
        self.dispatch(tx, task)


def session_of(tx: Tx, task: Task) -> Session | None:
    return tx.get(Session, (task.context_id, task.inbound, task.owner)) if task.session else None


def details_of(tx: Tx, task: Task) -> worker.Details | None:
    return tx.need(TaskDetails, task.id).details if task.details else None


def _count(tx: Tx, task: Task, step: int) -> None:
    key = task.inbound, task.owner, task.state
    tally = tx.get(Tally, key)
    tx.put(Tally(*key, (tally.count if tally else 0) + step))
