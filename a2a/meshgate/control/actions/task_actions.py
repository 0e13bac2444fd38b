"""Actions on work under way: of a task, a session or a caller."""

from meshgate.control.actions.base import Answer, ById, Context, Line
from meshgate.control.views.catalog import present
from meshgate.control.views.sessions import caller_of
from meshgate.control.views.tasks import search, story
from meshgate.errors import Conflict, NotFound, TaskNotCancelable
from meshgate.gateway.tasks import sessions
from meshgate.storage.notices import CallerClosed
from meshgate.storage.rows import HubRow, Session, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states
from meshgate.wire.text import new_id, quoted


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
            task = _need(tx, task_id)
            if task.state not in states.INTERRUPTED or self.question not in (
                "",
                story.question(task, "")["id"],
            ):
                raise Conflict("That question is no longer open.")
            answer = a2a.Message(new_id(), "ROLE_USER", [a2a.Part(self.text)])
            return context.core.gateway.lifecycle.submit(tx, task, answer)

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
        gateway = context.core.gateway

        def cancel(tx: Tx) -> int:
            tasks = [task.id for task in tx.live.all(Task) if task.sender == self.id and task.origin == "a2a"]
            elsewhere = [row["id"] for hub in tx.live.all(HubRow) for row in hub.report.get("callers", ())]
            if not tasks and self.id not in (*gateway.stats.callers, *elsewhere):
                raise NotFound(f"There is no caller {quoted(self.id)}.")
            for task_id in reversed(tasks):
                gateway.lifecycle.cancel(tx, tx.need(Task, task_id))
            tx.notify(CallerClosed(self.id))
            return len(tasks)

        return {"message": f"Closed {self.id}, and canceled {context.write(cancel, self.id)} of its tasks."}


def _need(tx: Tx, task_id: str) -> Task:
    task = tx.get(Task, task_id)
    if task is None:
        raise NotFound(f"There is no task {quoted(task_id)}.")
    return task


def _tasks(count: int) -> str:
    return "1 task" if count == 1 else f"{count:,} tasks"
