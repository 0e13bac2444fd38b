"""Durable turns on the hub's side: their steps, their suspension, and what wakes them."""

import msgspec
from msgspec.structs import replace

from meshgate.errors import Conflict, NotFound
from meshgate.gateway.access.principal import Principal
from meshgate.gateway.files import links
from meshgate.gateway.tasks.lifecycle import Lifecycle, details_of
from meshgate.gateway.workflows import children, questions
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import OpenChild, Question, Step, Task, Timer
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, calls, states, worker
from meshgate.wire.json import encode
from meshgate.wire.text import iso, new_id, now_us, quoted

MAX_STEPS = 100_000  # of one turn
_PAGE_STEPS, _PAGE_BYTES = 2000, 4 << 20
_INLINE_STEPS, _INLINE_STEP_BYTES = 32, 2048
_TIMERS_A_WRITE = 200
_LATEST = 250_000_000_000 * 1_000_000  # within the year 9999


def add_step(tx: Tx, lifecycle: Lifecycle, task: Task, step: worker.Step) -> None:
    if task.steps >= MAX_STEPS or len(step.key) > 1000 or "\0" in step.key:
        why = f"A turn may have {MAX_STEPS:,} steps, each with a short key. Move some into a child."
        lifecycle.fail(tx, task, "executor", why)
        return
    value, name = encode(step.value), step.name[:200].replace("\0", " ")
    took = min(max(step.took, 0), _LATEST)
    tx.put(
        Step(task.id, task.turn, step.key, name, step.kind, tx.now(), took, len(value), msgspec.Raw(value))
    )
    tx.put(replace(task, output=step.number, steps=task.steps + 1, deaths=0))


def inline(tx: Tx, task: Task) -> dict[str, msgspec.Raw] | None:
    """The whole journal, if it is small enough to go with `Start`. That saves the worker a request."""
    if not 0 < task.steps <= _INLINE_STEPS:
        return None
    steps = tx.find(Step, task=task.id, turn=task.turn, size__le=_INLINE_STEP_BYTES)
    return {step.key: step.value for step in steps} if len(steps) == task.steps else None


def page(task: Task, after: str, db: Connection) -> calls.Journal:
    sizes = db.columns(
        Step, "key size", task=task.id, turn=task.turn, key__gt=after, order="key", limit=_PAGE_STEPS
    )
    last, total = after, 0
    for last, size in sizes:  # noqa: B007
        if (total := total + size) > _PAGE_BYTES:
            break
    values = db.columns(
        Step, "key value", task=task.id, turn=task.turn, key__gt=after, key__le=last, order="key"
    )
    more = len(values) < len(sizes) or len(sizes) == _PAGE_STEPS
    return calls.Journal({key: msgspec.Raw(value) for key, value in values}, more)


def suspend(tx: Tx, lifecycle: Lifecycle, task: Task, waits: worker.Suspend) -> None:
    """What it waits for may have come already. Then it is queued again at once."""
    asked = [one for name in waits.questions if (one := tx.get(Question, name)) and one.task == task.id]
    awaited = [name for name in waits.children if tx.get(OpenChild, (task.id, name))]
    pending = (
        all(one.open for one in asked)
        and len(awaited) == len(waits.children)
        and not any(children.outcome_at(tx, child, after) for child, after in waits.children.items())
        and bool(asked or awaited or waits.wake_at)
    )
    children.stop_lending(tx, task.id)
    for_caller = next((one for one in asked if not one.to), None) if pending else None
    if for_caller:  # whatever else comes meanwhile is found when the caller has answered
        lifecycle.suspend(tx, task, for_caller.text, for_caller.id)
        return
    wake_at = min(max(waits.wake_at, 0), _LATEST)
    lifecycle.suspend(tx, task, _reason(asked, len(waits.children), wake_at))
    for child_id in awaited:
        tx.put(OpenChild(task.id, child_id, wakes=True))
    if wake_at:
        tx.put(Timer(task.id, "", wake_at))
    if not pending:
        children.wake(tx, lifecycle, task.id)


def _reason(asked: list[Question], children: int, wake_at: int) -> str:
    """For the caller, who is not told what was asked of others, or of whom."""
    if asked or children:
        return "Waiting for an answer to a question." if asked else "Waiting for another agent."
    return f"Sleeping until {iso(wake_at)}."


def fire_timers(store: Store, lifecycle: Lifecycle) -> None:
    def write(tx: Tx) -> None:
        due = tx.find(Timer, at__le=tx.now(), order="at", limit=_TIMERS_A_WRITE)
        tx.prefetch(Task, [timer.task for timer in due])
        for timer in due:
            tx.delete(timer)
            if timer.question:
                questions.close(tx, timer.question)
            if timer.question and (task := tx.need(Task, timer.task)).question == timer.question:
                lifecycle.resume(tx, task)
            else:
                children.wake(tx, lifecycle, timer.task)

    while store.read(lambda db: db.find(Timer, at__le=now_us(), order="at", limit=1)):
        store.write(write)


def answer(tx: Tx, lifecycle: Lifecycle, who: Principal, question_id: str, parts: list[a2a.Part]) -> Task:
    """To anyone who may not answer it, a question looks exactly like a missing one."""
    question = None if "\0" in question_id else tx.get(Question, question_id)
    if question is None or not questions.may_answer(who, question):
        raise NotFound(f"There is no question {quoted(question_id)}.")
    if not question.open or 0 < question.due <= tx.now():
        how = f"was answered by {question.by.name}" if question.by else "has timed out, or its task has ended"
        raise Conflict(f"This answer is too late: the question {how}.")
    task = tx.need(Task, question.task)
    if task.question == question.id:
        return answer_task(tx, lifecycle, who, task, parts)
    links.attach(tx, task, parts, who)
    questions.close(tx, question.id, parts, _as_caller(who))
    children.wake(tx, lifecycle, task.id)
    return task


def answer_task(tx: Tx, lifecycle: Lifecycle, who: Principal, task: Task, parts: list[a2a.Part]) -> Task:
    """The operator answers in place of a task's own caller."""
    if task.state not in states.INTERRUPTED:
        raise Conflict(f"The task {task.id} is {states.plain(task.state)}, and waits for no answer.")
    links.attach(tx, task, parts, who)
    message = a2a.Message(new_id(), "ROLE_USER", parts)
    return lifecycle.submit(tx, task, message, details_of(tx, task), by=_as_caller(who))


def _as_caller(who: Principal) -> worker.Caller:
    return worker.Caller(who.id, who.name, list(who.groups), dict(who.claims))


def forget_waits(tx: Tx, task: Task) -> None:
    """For a task that has ended."""
    if task.asked:
        for question in tx.find(Question, task=task.id):
            if question.open:
                questions.close(tx, question.id)
    if task.steps or task.children or task.asked:
        tx.delete(Timer(task.id, "", 0))
