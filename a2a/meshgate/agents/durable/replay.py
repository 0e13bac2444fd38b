"""A run's side of its journal: the key of each entry, and the entries that earlier runs stored.

An agent that is not durable stores nothing here. It uses the keys alone, to find its children again.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

import msgspec

from meshgate.agents.durable.arguments import digest, fingerprint
from meshgate.agents.durable.failures import StoredError
from meshgate.agents.durable.waits import Operation, Waits
from meshgate.agents.runtime.run import Misuse, Run
from meshgate.errors import Canceled, Refused, TurnEnded
from meshgate.wire.calls import GetJournal, Journal
from meshgate.wire.text import printable
from meshgate.wire.worker import Step

T = TypeVar("T")

_MAX_NAME = 100

running_step: ContextVar["RunningStep | None"] = ContextVar("running_step", default=None)
_last_key: ContextVar[str] = ContextVar("last_key", default="")


class RunningStep(msgspec.Struct):
    """The step that the calling code is inside."""

    run: Run
    name: str
    id: str
    attempt: int


class Replay:
    """What the steps, waits and children of one run share. Making it reads the journal."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.waits = Waits(run)
        self.stored: dict[str, Any] = run.start.journal or {}  # as this run found them
        self.slept: set[str] = set()  # the keys of this run's sleeps
        self.forgotten = ""  # a method whose result a coroutine dropped, without awaiting it
        self._counts: dict[str, int] = {}
        self._branches: dict[str, Any] = {}  # the asyncio task that last made each kind of call
        self._unvisited = run.start.steps
        self._lock = threading.Lock()
        page = Journal({}, more=len(self.stored) < run.start.steps)
        while page.more:
            page = run.call(GetJournal(*run.ids, next(reversed(page.values), "")), Journal)
            self.stored |= page.values
        self.sleeps = {one["site"]: key for key, one in self.stored.items() if one.get("site")}

    @property
    def catching_up(self) -> bool:
        """Whether the function is going over what it did before."""
        return self._unvisited > 0

    @property
    def step(self) -> RunningStep | None:
        step = running_step.get()
        return step if step and step.run is self.run else None

    @property
    def branch(self) -> str:
        """Tells side-by-side asyncio tasks apart, by the entry that each made last. Empty in the main one."""
        return "" if self._in_main() else _last_key.get()

    def allow(self, method: str, *, durable: bool = True) -> None:
        """Raises if `turn.<method>` may not be called here."""
        self.run.check()
        self.check_awaited()
        if durable and not self.run.preset.durable:
            raise Misuse(
                f"turn.{method} needs a durable agent, which may be called again from its top. "
                "Write @agent(durable=True)."
            )
        if step := self.step:
            cure = "Call the function directly." if method == "step" else "Move it out, between two steps."
            raise Misuse(
                f"turn.{method} was called inside the step {step.name}, which a replay skips. {cure}"
            )

    def check_awaited(self) -> None:
        if method := self.forgotten:
            raise Misuse(
                f"turn.{method} did nothing, as it was never awaited. Write: await turn.{method}(...)"
            )

    def key(self, method: str, identity: object, key: str | None = None, *, threads: bool = False) -> str:
        """The next key for a call with these arguments, or with the user's `key`.

        `threads` says that equal calls may take each other's place, so any thread may make them.
        """
        if key is not None:
            if not isinstance(key, str) or not key:
                raise Misuse(f'turn.{method} takes a str as its key, as in key="pay", not {key!r:.80}.')
            return self._next(method, digest(f"{method} key {key!a}".encode()))
        if not threads and threading.get_ident() != self.run.thread and not self.on_loop():
            awaited = ", or await it directly" if self.run.loop else ""
            raise Misuse(
                f"turn.{method} was called from another thread, and threads change order on a replay. "
                f'Give each call a key of its own, as in key=f"pay-{{n}}"{awaited}.'
            )
        try:
            base = digest(fingerprint((method, identity)))
        except TypeError as error:
            raise Misuse(
                f"A replay could not recognise this turn.{method} by its arguments ({error}). "
                'Name it, as in key="pay", or pass only what JSON can hold.'
            ) from None
        if method == "step" and self.run.loop:
            self._claim_for_branch(base)
        return self._next(method, base)

    def count(self, base: str) -> str:
        with self._lock:
            count = self._counts[base] = self._counts.get(base, 0) + 1
        return f"{base}:{count}"

    def id_of(self, key: str) -> str:
        """Names an entry to the world outside: the same on each replay, and for no other task or message."""
        return digest(f"{self.run.start.task} {self.run.start.message.message_id} {key}".encode())

    def take(self, key: str) -> Any:
        """The stored entry, if there is one. Each is given once."""
        entry = self.stored.pop(key, None)
        if entry is not None:
            self._unvisited -= 1
        return entry

    def went_on(self) -> None:
        """Notes that the function does something new. Entries that it has not visited were removed."""
        self._unvisited = 0

    def store(
        self,
        key: str,
        name: str,
        entry: dict[str, Any],
        kind: Literal["step", "failed", "sleep"] = "step",
        took: int = 0,
        *,
        wait: bool = True,
    ) -> None:
        """With `wait`, returns once the entry is on the hub's disk."""
        run = self.run
        self.went_on()
        output = Step(*run.ids, 0, key, printable(name[:_MAX_NAME]), entry, kind, took)
        if wait:
            run.host.store(run, output)
            run.check()
        else:
            run.host.put(run, output, final=False)

    def fail(self, key: str, name: str, error: Exception, took: int = 0) -> Exception:
        """Stores the error, and gives it as a replay will."""
        stored = StoredError.of(error)
        self.store(key, name, {"error": stored}, "failed", took)
        again = stored.rebuilt(error)
        again.__cause__ = error.__cause__ if isinstance(error, TurnEnded) else error
        return again

    def outcome(self, key: str) -> Any:
        """Like `take`, but raises an error that was stored."""
        entry = self.take(key)
        if entry and "error" in entry:
            stored = msgspec.convert(entry["error"], StoredError)
            error = stored.rebuilt()
            error.add_note(f"This is a replay of:\n{stored.traceback}")
            raise error
        return entry

    def ask_hub(self, key: str, name: str, call: Callable[[], T]) -> T:
        """Makes the call that begins an entry. What the hub refused once is refused on a replay too."""
        self.outcome(key)
        try:
            return call()
        except Refused as error:
            if isinstance(error, Canceled) or not self.run.preset.durable or self.step:
                raise
            raise self.fail(key, name, error)  # noqa: B904 (it sets the cause)

    def on_loop(self) -> bool:
        """Whether the caller is a coroutine of an async agent, which must not block."""
        return threading.get_ident() == self.run.loop_thread

    def perform(self, method: str, key: str, work: Callable[[Operation], T], *, quick: bool = False) -> T:
        """Does the work; or, for a coroutine, gives something to await. `quick` work does not block."""
        if self.on_loop():
            from meshgate.agents.durable.awaiting import Pending

            return Pending(self, method, key, work, quick)  # type: ignore[return-value]
        with self.operation() as operation:
            return work(operation)

    def operation(self) -> Operation:
        return Operation(self.waits, self._task() if self.on_loop() else None, main=self._in_main())

    def _next(self, method: str, base: str) -> str:
        key = self.count(base)
        if self.run.loop and method != "sleep":  # whose arguments may differ on a replay
            _last_key.set(key)
        return key

    def _in_main(self) -> bool:
        if self.on_loop():
            return self._task() is self.run.main_task
        return threading.get_ident() == self.run.thread

    def _task(self) -> Any:
        import asyncio

        return asyncio.current_task()

    def _claim_for_branch(self, base: str) -> None:
        """Equal steps are told apart by their order, which two asyncio tasks do not keep on a replay."""
        if self._in_main():
            return
        task = self._task()
        other = self._branches.get(base)
        if other and other is not task and not other.done():
            raise Misuse(
                "Two asyncio tasks called turn.step with the same function and arguments, and a replay could "
                'swap their results. Give each call a key of its own, as in key=f"pay-{n}".'
            )
        self._branches[base] = task
