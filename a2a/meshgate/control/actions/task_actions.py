"""Actions that end work: of a task, a session or a caller."""

from meshgate.control.actions.base import Answer, ById, Context, Line
from meshgate.errors import Conflict, NotFound, TaskNotCancelable
from meshgate.gateway.tasks import sessions
from meshgate.storage.notices import CallerClosed
from meshgate.storage.rows import HubRow, Session, Task
from meshgate.storage.transaction import Tx
from meshgate.wire.text import quoted


class CancelTask(ById):
    def run(self, context: Context) -> Answer:
        def cancel(tx: Tx) -> Task:
            task = tx.get(Task, self.id)
            if task is None:
                raise NotFound(f"There is no task {quoted(self.id)}.")
            return context.core.gateway.lifecycle.cancel(tx, task)

        try:
            context.write(cancel)
        except TaskNotCancelable as error:
            raise Conflict(str(error)) from None
        return {"message": f"Canceled the task {self.id}.", "id": self.id}


class EndSession(ById):
    server_id: Line = ""

    def run(self, context: Context) -> Answer:
        closing = context.kind.endswith(".close")
        end = sessions.close if closing else sessions.cancel

        def write(tx: Tx) -> int:
            found = [
                one for one in tx.find(Session, context_id=self.id) if self.server_id in ("", one.inbound)
            ]
            if not found:
                raise NotFound(f"There is no session {quoted(self.id)}.")
            return sum(end(tx, context.core.gateway.lifecycle, session) for session in found)

        count = context.write(write, self.id)
        return {
            "message": f"Canceled {count} tasks{', and closed the session' if closing else ''}.",
            "id": self.id,
        }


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
