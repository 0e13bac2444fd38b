"""Turns a caller's message into a turn of a new or waiting task, unless it was sent before."""

from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from meshgate.errors import InvalidParams, UnsupportedOperation
from meshgate.gateway.access.admission import Call
from meshgate.gateway.access.principal import STRANGERS
from meshgate.gateway.catalog import presets
from meshgate.gateway.tasks import chains, event_log
from meshgate.gateway.tasks.lifecycle import Lifecycle, session_id
from meshgate.gateway.webhooks import configs
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Hook, IdempotencyKey, Task
from meshgate.storage.store import Needs
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states
from meshgate.wire.checks import check_message
from meshgate.wire.text import new_id, quoted

REPEAT_US = 3600 * 1_000_000

_canonical = msgspec.json.Encoder(order="deterministic").encode


def owned(call: Call, task: Task | None, task_id: str) -> Task:
    """Another caller's task looks exactly like a missing one."""
    if task is None or task.inbound != call.inbound.id or task.owner != call.owner:
        raise event_log.missing(task_id)
    return task


class Intake:
    __slots__ = ("_call", "_digest", "_executor", "_hook", "_message", "_preset", "_skill", "task_id")

    def __init__(self, live: Memory, call: Call, message: a2a.Message, hook: Hook | None) -> None:
        self._call, self._message, self._hook = call, message, hook
        self._executor, self._preset = presets.resolve(live, call.inbound.preset)
        self._skill = check_message(message, self._preset)
        self.task_id = message.task_id or new_id()
        self._digest = ""
        if self._preset.dedupe and call.owner != STRANGERS:
            self._digest = blake2b(
                _canonical((call.inbound.id, call.owner, message)), digest_size=16
            ).hexdigest()

    @property
    def needs(self) -> Needs:
        return ((IdempotencyKey, self._digest),) if self._digest else ()

    def write(self, lifecycle: Lifecycle, quota: int, tx: Tx) -> tuple[Task, bool]:
        """The task, and whether this message is new to it."""
        if first := self._repeated(tx):
            return first, False
        over_quota = 0 < quota <= len(tx.live.group(Task, "inbound", self._call.inbound.id))
        task = self._continued(tx) if self._message.task_id else self._created(tx)
        if self._hook:
            task = configs.add(tx, task, self._hook)
        if self._digest:
            tx.put(IdempotencyKey(self._digest, task.id, task.run, tx.now()))
        new_context = not task.turn and not self._message.context_id
        task = lifecycle.submit(tx, task, self._message, new_context=new_context)
        if over_quota and task.active and task.turn == 1:
            why = (
                f"The agent has {quota} tasks under way, which is its max_concurrent_tasks. Try again later."
            )
            task = lifecycle.fail(tx, task, "quota", why)
        return task, True

    def _repeated(self, tx: Tx) -> Task | None:
        earlier = tx.get(IdempotencyKey, self._digest) if self._digest else None
        task = earlier and tx.get(Task, earlier.task)
        if not earlier or not task:
            return None
        reached_agent = task.run > earlier.run
        return task if task.active or (reached_agent and tx.now() - task.updated < REPEAT_US) else None

    def _created(self, tx: Tx) -> Task:
        call, context_id = self._call, self._message.context_id
        if (
            context_id
            and call.owner == STRANGERS
            and not tx.find(Task, context_id=context_id, inbound=call.inbound.id, owner=STRANGERS, limit=1)
        ):
            field = "message.contextId"
            raise InvalidParams(f"{field}: leave it out, or use one that this agent gave you.", field=field)
        context_id, now = context_id or new_id(), tx.now()
        return Task(
            self.task_id,
            call.inbound.id,
            call.owner,
            context_id,
            self._preset.name,
            now,
            now,
            skill=self._skill or self._preset.skill_ids[0],
            executor=self._executor,
            sender=call.principal.name,
            session="" if self._preset.isolated else session_id(call.inbound.id, call.owner, context_id),
            chain=self._chain(),
            trace=call.trace,
        )

    def _continued(self, tx: Tx) -> Task:
        task = owned(self._call, tx.get(Task, self.task_id), self.task_id)
        if self._message.context_id not in ("", task.context_id):
            field = "message.contextId"
            raise InvalidParams(
                f"{field}: the task is in the context {quoted(task.context_id)}.", field=field
            )
        if task.state not in states.INTERRUPTED:
            raise UnsupportedOperation(
                f"The task {task.id} is {task.state}, and takes a message only when it has asked for one. "
                "Leave out taskId to begin another in the same context."
            )
        return replace(task, skill=self._skill or task.skill, chain=self._chain(), trace=self._call.trace)

    def _chain(self) -> str:
        return chains.received(self._message.metadata.get(a2a.CHAIN_KEY)) if self._message.metadata else ""
