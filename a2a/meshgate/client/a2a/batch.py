"""Runs many calls to one remote agent side by side, and gives their results in order."""

import contextlib
import contextvars
import queue
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from functools import partial

from meshgate.client.a2a.follow import CANCEL_SECONDS, OnTask
from meshgate.client.a2a.result import Result
from meshgate.client.http.request import Deadline
from meshgate.client.pool import Pool
from meshgate.errors import Canceled, RemoteError
from meshgate.wire import states

MAX_AHEAD = 1000  # results that may wait behind a slow one
_FATAL = ("unauthorized", "forbidden", "token")  # every other call would fail in the same way


@dataclass(slots=True)
class _Call:
    text: str
    deadline: Deadline
    task_id: str = ""
    outcome: Result | BaseException | None = None
    context: contextvars.Context = field(default_factory=contextvars.copy_context)


class CallBatch:
    """One use of `RemoteAgent.map`."""

    def __init__(
        self, send: Callable[[str, Deadline, OnTask], Result], cancel: Callable[[str], object], seconds: float
    ) -> None:
        self._send, self._cancel, self._seconds = send, cancel, seconds
        self._pool = Pool("meshgate-map")
        self._ended: queue.SimpleQueue[None] = queue.SimpleQueue()  # one item for each job that ends
        self._running = 0

    def results(self, texts: Iterable[str], concurrency: int) -> Generator[Result, None, None]:
        """Takes a text only when it can be sent. Closing this cancels the tasks under way."""
        calls: deque[_Call] = deque()
        try:
            for text in texts:
                calls.append(_Call(text, Deadline(self._seconds)))
                self._start(partial(calls[-1].context.run, self._run, calls[-1]))
                yield from self._finished(calls)
                while self._running >= concurrency or len(calls) >= concurrency + MAX_AHEAD:
                    self._await_one()
                    yield from self._finished(calls)
            while calls:
                self._await_one()
                yield from self._finished(calls)
        finally:
            self._abandon([call for call in calls if call.outcome is None])

    def _start(self, job: Callable[[], object]) -> None:
        def run() -> None:
            with contextlib.suppress(RemoteError):
                job()
            self._ended.put(None)

        self._running += 1
        self._pool.run([run])

    def _await_one(self, timeout: float | None = None) -> None:
        self._ended.get(timeout=timeout)
        self._running -= 1

    def _finished(self, calls: deque[_Call]) -> Iterable[Result]:
        while calls and (outcome := calls[0].outcome) is not None:
            if isinstance(outcome, BaseException):
                raise outcome
            calls.popleft()
            yield outcome

    def _run(self, call: _Call) -> None:
        def named(task_id: str, _: str) -> None:
            call.task_id = task_id
            if call.deadline.abandoned:
                raise Canceled("The batch was closed.")  # and leaving a call cancels its task

        try:
            call.outcome = self._send(call.text, call.deadline, named)
        except RemoteError as error:
            failed = Result(states.FAILED, [], call.task_id, status_text=str(error), error=error)
            call.outcome = error if error.cause in _FATAL else failed
        except BaseException as error:
            call.outcome = error

    def _abandon(self, calls: list[_Call]) -> None:
        for call in calls:
            call.deadline.abandoned = True
            if call.task_id:
                self._start(partial(self._cancel, call.task_id))
        patience = Deadline(2 * CANCEL_SECONDS)
        with contextlib.suppress(queue.Empty):
            while self._running:
                self._await_one(max(patience.left(), 0))
        self._pool.close()
