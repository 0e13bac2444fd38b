"""Sends the hub a copy of what a turn logs, for its operator.

A handler on the root logger would turn off `logging.basicConfig` and the last-resort handler, and miss the
loggers that do not propagate. So the copy is taken in `Logger.callHandlers`, after the user's own handlers.
"""

import logging
import threading
from collections import deque
from contextlib import suppress
from contextvars import ContextVar
from queue import SimpleQueue
from typing import TYPE_CHECKING

from meshgate.wire.text import printable
from meshgate.wire.worker import MAX_LOG_BYTES, Log

if TYPE_CHECKING:
    from meshgate.agents.runtime.run import Run

_MAX_CHARACTERS = 8000  # of one record
_RECORD_BYTES = 32  # what one costs, beside its text
_FULL = f"The task has logged {MAX_LOG_BYTES:,} bytes. Later records are not kept."

current_run: ContextVar["Run | None"] = ContextVar("current_run", default=None)

_format = logging.Formatter("%(name)s: %(message)s").format
_waiting: SimpleQueue["TurnLog"] = SimpleQueue()
_installed = threading.Lock()


class TurnLog:
    """The records of one run that are not yet sent.

    `add` takes no lock, since a finalizer may log while its thread holds any.
    """

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._records: deque[Log] = deque()
        self._room = MAX_LOG_BYTES - len(_FULL) - _RECORD_BYTES
        self._sending = threading.Lock()

    def add(self, record: logging.LogRecord) -> None:
        if self._room < 0:
            return
        text = _format(logging.makeLogRecord(vars(record)))  # a copy, as formatting changes it
        if len(text) > _MAX_CHARACTERS:
            text = f"{text[: _MAX_CHARACTERS // 2]} … {text[-_MAX_CHARACTERS // 2 :]}"
        level, text = printable(record.levelname[:20]), printable(text)
        self._room -= len(text.encode()) + _RECORD_BYTES
        if self._room < 0:
            level, text = "WARNING", _FULL
        self._records.append(Log(*self._run.ids, 0, int(record.created * 1e6), level, text))
        _waiting.put(self)

    def send(self) -> None:
        with self._sending:
            while self._records:
                self._run.host.put(self._run, self._records.popleft(), final=False)


def install() -> None:
    """Starts taking copies, once for the process."""
    if not _installed.acquire(blocking=False):
        return
    call_handlers = logging.Logger.callHandlers

    def call_and_copy(self: logging.Logger, record: logging.LogRecord) -> None:
        call_handlers(self, record)
        run = current_run.get()
        if run and not (run.stopped or run.ended or run.catching_up):
            with suppress(Exception):
                vars(run).setdefault("log", TurnLog(run)).add(record)

    logging.Logger.callHandlers = call_and_copy  # type: ignore[method-assign]
    threading.Thread(target=_keep_sending, name="meshgate-logs", daemon=True).start()


def _keep_sending() -> None:
    while True:
        _waiting.get().send()
