"""Turns a caller's message into a turn of a new or waiting task, unless it was sent before."""

from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import replace

from meshgate.errors import InvalidParams, UnsupportedOperation
from meshgate.gateway.access.admission import Call
from meshgate.gateway.access.principal import STRANGERS
from meshgate.gateway.catalog import presets
from meshgate.gateway.files import links
from meshgate.gateway.tasks import chains, event_log
from meshgate.gateway.tasks.absences import no_worker
from meshgate.gateway.tasks.lifecycle import Lifecycle, session_id
from meshgate.gateway.tasks.queues import share_of
from meshgate.gateway.webhooks import configs
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Hook, IdempotencyKey, Task
from meshgate.storage.store import Needs
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states
from meshgate.wire.checks import check_message
from meshgate.wire.text import new_id, quoted
from meshgate.wire.worker import Details

REPEAT_US = 3600 * 1_000_000

_canonical = msgspec.json.Encoder(order="deterministic").encode


def owned(call: Call, task: Task | None, task_id: str) -> Task:
    """Another caller's task looks exactly like a missing one."""
    if task is None or task.inbound != call.inbound.id or task.owner != call.owner:
        raise event_log.missing(task_id)
    return task


class OneOffRequest(a2a.SendMessageRequest):
    """One whose message id the hub has just made, so that it cannot be a repeat."""


class Intake:
    __slots__ = (
        "_call",
        "_details",
        "_digest",
        "_executor",
        "_hook",
        "_message",
        "_preset",
        "_skill",
        "task_id",
    )

    def __init__(self, live: Memory, call: Call, request: a2a.SendMessageRequest, hook: Hook | None) -> None:
        message = request.message
        self._call, self._message, self._hook, self._details = call, message, hook, call.details
        self._executor, self._preset = presets.resolve(live, presets.answering(live, call.inbound.preset))
        self._skill = check_message(message, self._preset)
        call.require_extensions()
        if request.metadata:
            self._details = replace(call.details or Details(), metadata=request.metadata)
        self.task_id = message.task_id or new_id()
        self._digest = ""
        if self._preset.dedupe and call.owner != STRANGERS and type(request) is not OneOffRequest:
            self._digest = blake2b(
                _canonical((call.inbound.id, call.owner, message)), digest_size=16
            ).hexdigest()

    @property
    def needs(self) -> Needs:
        return ((IdempotencyKey, self._digest),) if self._digest else ()

    @property
    def may_be_repeated(self) -> bool:
        return bool(self._digest)

    def write(self, lifecycle: Lifecycle, absent: bool, tx: Tx) -> tuple[Task, bool]:
        """The task, and whether this message is new to it. `absent`: the caller would wait for a worker."""
        if first := self._repeated(tx):
            return first, False
        if self._message.task_id:
            task = self._continued(tx)
        else:
            if absent:
                raise no_worker(self._preset.name)
            task = self._created(tx)
            lifecycle.queues.check_room(share_of(task))
        links.attach(tx, task, self._message.parts, self._call.principal)
        if self._hook:
            task = configs.add(tx, task, self._hook)
        if self._digest:
            tx.put(IdempotencyKey(self._digest, task.id, task.run, tx.now()))
        new_context = not task.turn and not self._message.context_id
        return lifecycle.submit(tx, task, self._message, self._details, new_context=new_context), True

    def _repeated(self, tx: Tx) -> Task | None:
        earlier = tx.get(IdempotencyKey, self._digest) if self._digest else None
        task = earlier and tx.get(Task, earlier.task)
        if not earlier or not task:
            return None
        reached_agent = task.run > earlier.run
        return (
            task
            if task.state in states.ACTIVE or (reached_agent and tx.now() - task.updated < REPEAT_US)
            else None
        )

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
            session="" if self._preset.isolated else session_id(call.inbound.id, call.owner, context_id),
            **self._of_caller(),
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
        return replace(task, skill=self._skill or task.skill, **self._of_caller())

    def _of_caller(self) -> dict[str, Any]:
        """The fields of a task that each message sets."""
        call, metadata = self._call, self._message.metadata
        return {
            "sender": call.principal.name,
            "caller": call.caller_id,
            "caller_name": call.principal.name,
            "base_url": call.principal.origin.base_url,
            "readable": self._preset.project if call.reads_project else "",
            "trace": call.trace,
            "chain": chains.received(metadata.get(a2a.CHAIN_KEY)) if metadata else "",
        }
