"""Stores what running turns produce. Output that cannot be stored fails its own task, and no other."""

from collections.abc import Sequence
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from meshgate.errors import InvalidParams
from meshgate.gateway.files import links
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.gateway.workflows import journal
from meshgate.storage.rows import Saved, Task, TaskLog
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states, worker
from meshgate.wire.json import encode


class Unreadable(worker.Output):
    """Stands for an output that the hub could not decode."""

    why: str = ""


class Outputs:
    def __init__(self, lifecycle: Lifecycle, max_output_bytes: int) -> None:
        self._lifecycle, self.max_output_bytes = lifecycle, max_output_bytes

    def record(self, tx: Tx, worker_id: str, outputs: Sequence[worker.Output]) -> None:
        """Output that is stale, or stored already, is dropped."""
        for output in outputs:
            task = tx.live.get(Task, output.task)
            if task and (task.worker, task.run, task.output + 1) == (worker_id, output.run, output.number):
                try:
                    self._record(tx, task, output)
                except InvalidParams as error:  # it names a file that is not its to give
                    self._lifecycle.fail(tx, task, "executor", str(error))

    def _record(self, tx: Tx, task: Task, output: worker.Output) -> None:
        lifecycle, number = self._lifecycle, output.number
        match output:
            case worker.Chunk():
                links.publish(tx, task, output.parts)
                parts = encode(output.parts)
                if self._fits(tx, task, len(parts)):
                    chunk = replace(output, parts=cast(Any, msgspec.Raw(parts)))
                    mark, size = output.mark or task.mark, task.size + len(parts)
                    lifecycle.add_artifact(tx, task, chunk, output=number, size=size, mark=mark)
            case worker.End():
                links.publish(tx, task, output.parts)
                if self._fits(tx, task, more := len(encode(output.parts)) if output.parts else 0):
                    self._end(tx, task, output, task.size + more)
            case worker.Progress():
                if self._fits(tx, task, len(output.text)):
                    said, mark, size = (
                        [a2a.Part(output.text)],
                        output.mark or task.mark,
                        task.size + len(output.text),
                    )
                    lifecycle.set_status(tx, task, states.WORKING, said, output=number, size=size, mark=mark)
            case worker.Step():
                journal.add_step(tx, lifecycle, task, output)
            case worker.Suspend():
                journal.suspend(tx, lifecycle, task, output)
            case worker.Trace() if task.trace:
                lifecycle.set_status(tx, task, states.WORKING, trace=output.event, output=number)
            case worker.Log() if task.logged < worker.MAX_LOG_BYTES:
                level, text = _storable(output.level[:20]), _storable(output.text[: worker.MAX_LOG_BYTES])
                tx.put(TaskLog(task.id, task.logged, min(max(output.at, 0), 2**62), level, text))
                tx.put(replace(task, output=number, logged=task.logged + len(text) + 32))
            case Unreadable():
                lifecycle.fail(
                    tx, task, "executor", f"The agent gave output that cannot be sent: {output.why}."
                )
            case _:
                if isinstance(output, worker.Save):
                    tx.put(Saved(task.id, output.state))
                tx.put(replace(task, output=number))

    def _fits(self, tx: Tx, task: Task, more: int) -> bool:
        if task.size + more <= self.max_output_bytes:
            return True
        why = f"The agent's output passed the hub's max_output_bytes ({self.max_output_bytes:,})."
        self._lifecycle.fail(tx, task, "executor", why)
        return False

    def _end(self, tx: Tx, task: Task, end: worker.End, size: int) -> None:
        if end.silent and task.origin == "a2a":
            self._lifecycle.settle(tx, task, states.FAILED, [a2a.Part(worker.NO_REPLY)], error="executor")
        elif end.state == states.COMPLETED:
            self._lifecycle.settle(tx, task, end.state, end.parts, reply=end.reply, size=size)
        else:
            state = end.state if end.state in states.SETTLED else states.FAILED
            error, detail = "executor" if state == states.FAILED else "", _storable(end.detail[-20_000:])
            self._lifecycle.settle(tx, task, state, end.parts, error=error, detail=detail, size=size)


def _storable(text: str) -> str:
    return text.replace("\0", " ")  # PostgreSQL's text holds no NUL
