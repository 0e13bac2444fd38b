"""Async agents. All share one event loop, so a client made in one turn works in the next.

If a coroutine blocks that loop, turns that begin meanwhile get a loop of their own.
"""

import asyncio
import logging
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import aclosing, suppress
from typing import Any

from meshgate.agents.results import Artifact, Reply
from meshgate.agents.runtime.run import Run, Suspended
from meshgate.client.files import File
from meshgate.errors import Canceled

BLOCKED_SECONDS = 1.0
_CHUNKS_IN_A_ROW = 64

Async = Coroutine[Any, Any, object] | AsyncGenerator[object, None]

log = logging.getLogger("meshgate.worker")
shared_loop = asyncio.new_event_loop()


def _keep_running() -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # which any task may throw out of the loop
            shared_loop.run_forever()


threading.Thread(target=_keep_running, name="meshgate-async", daemon=True).start()


def await_value(value: Async, run: Run, add: Callable[[object], None]) -> object:
    """Gives what a coroutine returns, or calls `add` with each thing that a generator yields."""
    outcome: Future[object] = Future()

    async def on_shared_loop() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(await _follow(value, run, add))
            except BaseException as error:
                outcome.set_exception(error)

    # The loop holds a task weakly, so this thread holds it.
    tasks: list[asyncio.Task[None]] = []
    shared_loop.call_soon_threadsafe(lambda: tasks.append(shared_loop.create_task(on_shared_loop())))
    with suppress(TimeoutError):
        outcome.exception(BLOCKED_SECONDS)
    if not outcome.cancel():
        return outcome.result()
    log.warning(
        "An async agent is blocking the event loop, so task %s runs on a loop of its own. "
        "Wrap blocking calls in `await asyncio.to_thread(...)`.",
        run.start.task,
    )
    return asyncio.run(_follow(value, run, add))


async def _follow(value: Async, run: Run, add: Callable[[object], None]) -> object:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task

    def cancel() -> None:
        with suppress(RuntimeError):  # its own loop has closed
            loop.call_soon_threadsafe(lambda: task.cancelling() or task.cancel())

    run.when_stopped(cancel, or_suspended=True)
    run.loop, run.main_task, run.loop_thread = loop, task, threading.get_ident()
    try:
        if not isinstance(value, AsyncGenerator):
            return await value
        await _stream(value, run, add)
    except asyncio.CancelledError:
        if not (run.stopped or run.suspended):
            raise
        raise (Suspended() if run.suspended else Canceled("The task has ended.")) from None
    finally:
        run.loop, run.main_task, run.loop_thread = None, None, 0
    return None


def _has_files(value: Artifact | Reply) -> bool:
    return any(isinstance(part, File) for part in value.parts)


async def _stream(values: AsyncGenerator[object, None], run: Run, add: Callable[[object], None]) -> None:
    count = 0
    async with aclosing(values):
        async for value in values:
            if isinstance(value, File) or (isinstance(value, Artifact | Reply) and _has_files(value)):
                await asyncio.to_thread(add, value)  # which reads them, and may upload them
            else:
                add(value)
            count += 1
            if run.stopped or run.ended:
                return
            if run.crowded:
                await asyncio.to_thread(run.make_room)
            elif count % _CHUNKS_IN_A_ROW == 0:
                await asyncio.sleep(0)
