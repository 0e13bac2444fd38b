"""Steps and waits for async agents. Each runs its blocking form on a thread, so it is written only once."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import CancelledError, Future
from contextvars import copy_context
from typing import Any, TypeVar

from meshgate.agents.durable.replay import Replay
from meshgate.agents.durable.waits import Operation
from meshgate.agents.runtime.loop import shared_loop
from meshgate.agents.runtime.run import HOLD_SECONDS, Run, Suspended
from meshgate.client.pool import Pool
from meshgate.errors import Canceled

T = TypeVar("T")
Ending = tuple[Any, BaseException | None]  # a value, or an error; a future would change some errors

_pool = Pool("meshgate-wait")  # asyncio's own has a bound, at which waits would stand behind each other


class Pending(Coroutine[Any, Any, T]):
    """A step or a wait that begins when it is awaited. Dropping it unawaited fails the turn."""

    def __init__(
        self, replay: Replay, method: str, key: str, work: Callable[[Operation], T], quick: bool
    ) -> None:
        self._replay, self._method, self._used = replay, method, False
        self._coroutine = _perform(replay, method, key, work, quick)

    def __await__(self) -> Generator[Any, None, T]:
        self._used = True
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        self._used = True
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        self._used = True
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._used = True
        self._coroutine.close()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"In an async agent, write: (await turn.{self._method}(...)).{name}")

    def __del__(self) -> None:
        if not self._used:
            self._replay.forgotten = self._method
            self._coroutine.close()


async def _perform(replay: Replay, method: str, key: str, work: Callable[[Operation], T], quick: bool) -> T:
    replay.waits.parallel = True
    try:
        with replay.operation() as operation:
            return await _work(replay, method, key, work, quick, operation)
    except Suspended:
        raise asyncio.CancelledError from None  # which asyncio passes through all its tasks in silence


async def _work(
    replay: Replay, method: str, key: str, work: Callable[[Operation], T], quick: bool, operation: Operation
) -> T:
    """What the function cancelled once, such as the loser of a race, lags on a replay, and so loses again."""
    lost = replay.take(f"{key}:lost")
    try:
        await asyncio.sleep(HOLD_SECONDS + 1 if lost else 0)
        if quick:
            return work(operation)
        value: T = await finished(in_thread(lambda: work(operation)))
        return value
    except asyncio.CancelledError:
        operation.interrupt()
        if not lost and replay.run.preset.durable and not replay.run.suspended:
            replay.store(f"{key}:lost", f"{method} (cancelled)", {"lost": True}, "failed", wait=False)
        raise


def in_thread(work: Callable[[], object]) -> "Future[Ending]":
    future: Future[Ending] = Future()
    future.set_running_or_notify_cancel()
    context = copy_context()

    def job() -> None:
        try:
            future.set_result((context.run(work), None))
        except BaseException as error:
            future.set_result((None, error))

    _pool.run([job])
    return future


async def finished(future: "Future[Ending]") -> Any:
    return unwrapped(await asyncio.wrap_future(future))


def unwrapped(ending: Ending) -> Any:
    value, error = ending
    if error:
        raise error
    return value


def await_in_step(awaited: Any, run: Run, operation: Operation) -> Any:
    """Blocks while the agent's loop awaits what a step's function returned."""

    async def follow() -> Ending:
        try:
            return await awaited, None
        except Exception as error:
            return None, error

    future = asyncio.run_coroutine_threadsafe(follow(), run.loop or shared_loop)
    operation.on_interrupt = future.cancel
    if operation.interrupted:
        future.cancel()
    try:
        return unwrapped(future.result())
    except CancelledError:
        operation.check()
        raise Canceled("The step's coroutine was cancelled.") from None
