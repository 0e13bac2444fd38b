"""Actions on work under way: of a task, a session or a caller."""

from functools import partial
from typing import Any

from meshgate.control.actions.base import Answer, ById, Context, Line
from meshgate.control.views.catalog import present
from meshgate.control.views.sessions import caller_of
from meshgate.control.views.tasks import search, story
from meshgate.errors import Conflict, NotFound, TaskNotCancelable
from meshgate.gateway.tasks import sessions
from meshgate.gateway.workflows import journal
from meshgate.storage.backends.connection import Connection
from meshgate.storage.notices import CallerClosed
from meshgate.storage.rows import HubRow, Question, Session, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states
from meshgate.wire.text import quoted

_TASKS_A_WRITE = 200


class CancelTask(ById):
    def run(self, context: Context) -> Answer:
        task_id = search.need(context.core, self.id).id
        try:
            context.write(lambda tx: context.core.gateway.lifecycle.cancel(tx, _need(tx, task_id)))
        except TaskNotCancelable as error:
            raise Conflict(str(error)) from None
        return {"message": f"Canceled the task {task_id}.", "id": task_id}


class AnswerTask(ById):
    text: str
    question: Line = ""  # the one that was shown

    def run(self, context: Context) -> Answer:
        task_id = search.need(context.core, self.id).id

        def write(tx: Tx) -> Task:
            task, lifecycle = _need(tx, task_id), context.core.gateway.lifecycle
            asking = [one.id for one in tx.find(Question, task=task.id) if one.open and one.to]
            own = [story.question(task, "")["id"]] if task.state in states.INTERRUPTED else []
            meant = [one for one in (*own, *asking) if self.question in ("", one)]
            if not meant:
                raise Conflict("That question is no longer open.")
            if len(meant) > 1:
                raise Conflict(
                    f"question: the task asks several. Give one of {', '.join(meant)}.", field="question"
                )
            if meant == own:
                return journal.answer_task(tx, lifecycle, context.operator, task, [a2a.Part(self.text)])
            return journal.answer(tx, lifecycle, context.operator, meant[0], [a2a.Part(self.text)])

        context.write(write)
        return {"message": f"Answered the task {task_id}.", "id": task_id}


class EndSession(ById):
    server_id: Line = ""
    session_id: Line = ""

    def run(self, context: Context) -> Answer:
        closing = context.kind.endswith(".close")
        end = sessions.close if closing else sessions.cancel

        def write(tx: Tx) -> int:
            where = present(inbound=self.server_id, id=self.session_id)
            found = tx.find(Session, context_id=self.id, **where)
            if not found:
                raise NotFound(f"There is no session {quoted(self.id)}.")
            if len({one.owner for one in found}) > 1:
                each = ", ".join(f"{one.id} ({caller_of(tx.live, one)}, {one.inbound})" for one in found[:20])
                raise Conflict(
                    f"sessionId: several callers use that context. Give one of {each}.", field="sessionId"
                )
            return sum(end(tx, context.core.gateway.lifecycle, session) for session in found)

        told = f"Canceled {_tasks(context.write(write, self.id))}"
        return {"message": f"{told}, and closed the session." if closing else f"{told}.", "id": self.id}


class CloseCaller(ById):
    def run(self, context: Context) -> Answer:
        gateway, store = context.core.gateway, context.core.store

        def unfinished(db: Connection) -> list[str]:
            """The last first, so that none is started in the place of another."""
            where: dict[str, Any] = {"caller_name": self.id, "origin": "a2a"}
            found = [db.columns(Task, "id", state=state, **where) for state in states.ACTIVE]
            return sorted({task_id for each in found for (task_id,) in each}, reverse=True)

        tasks = store.scan(unfinished)

        def close(tx: Tx) -> None:
            elsewhere = [row["id"] for hub in tx.live.all(HubRow) for row in hub.report.get("callers", ())]
            if not tasks and self.id not in (*gateway.stats.callers, *elsewhere):
                raise NotFound(f"There is no caller {quoted(self.id)}.")
            tx.notify(CallerClosed(self.id))

        context.write(close, self.id)
        for start in range(0, len(tasks), _TASKS_A_WRITE):
            store.write(partial(gateway.lifecycle.cancel_all, task_ids=tasks[start : start + _TASKS_A_WRITE]))
        return {"message": f"Closed {self.id}, and canceled {len(tasks):,} of its tasks."}


def _need(tx: Tx, task_id: str) -> Task:
    task = tx.get(Task, task_id)
    if task is None:
        raise NotFound(f"There is no task {quoted(task_id)}.")
    return task


def _tasks(count: int) -> str:
    return "1 task" if count == 1 else f"{count:,} tasks"
