"""Child tasks: the one path under `turn.start`, `turn.ask` and remote tools."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from meshgate import tracing
from meshgate.agents.child_results import ChildReply, ChildResult, tool_result
from meshgate.agents.durable.replay import Replay
from meshgate.agents.durable.sleeps import seconds_of
from meshgate.agents.durable.waits import Operation, Wake
from meshgate.agents.files import message_parts
from meshgate.agents.results import DataPart
from meshgate.agents.runtime.run import Misuse
from meshgate.agents.typed.codecs import Mismatch, to_builtins
from meshgate.client.files import File, FileLike
from meshgate.client.mesh.received import Received
from meshgate.errors import Timeout
from meshgate.wire.a2a import Part
from meshgate.wire.calls import AwaitChild, CancelChild, ChildState, StartChild
from meshgate.wire.tools import ToolRequest, ToolResult

if TYPE_CHECKING:
    from concurrent.futures import Future

_LEAST_SECONDS = 0.1  # between two requests for one child

Files = Iterable[FileLike] | FileLike
Seconds = float | timedelta | None


class Content:
    """What a turn sends to a child."""

    def __init__(self, method: str, text: str, data: Any, files: Files) -> None:
        if not isinstance(text, str):
            raise Misuse(f"turn.{method} takes a str as its text, not a {type(text).__name__}. Use data=.")
        try:
            self.text, self.data = text, to_builtins(data)
        except Mismatch as error:
            raise Misuse(
                f"turn.{method} cannot send that data: {error}. Give JSON values or a record."
            ) from None
        self.files = list(map(File.of, [files] if isinstance(files, File | str | os.PathLike) else files))
        self.identity = text, data, self.files  # with the data as given, in which a set has no order

    def parts(self, replay: Replay) -> list[Part]:
        values: list[object] = [*([] if self.data is None else [DataPart(self.data)]), *self.files]
        return message_parts([self.text, *values] if self.text or not values else values, replay.run)


class Exchange:
    """One message to a child, and what comes of it."""

    def __init__(self, replay: Replay, request: StartChild, content: Content | None = None) -> None:
        self.replay, self.request, self._content = replay, request, content
        self.state: ChildState | None = None
        request.traceparent = tracing.current()

    def send(self, wait: float = 0, deadline: float = math.inf) -> ChildState:
        """Starts the child, or finds it again."""
        replay, request, run, content = self.replay, self.request, self.replay.run, self._content
        # Files are sent once: on a replay they may be gone, or take long to upload.
        sent = replay.take(f"{request.key}:sent")
        if content and not sent:
            request.parts = content.parts(replay)
        once = bool(content and content.files and run.preset.durable and not sent)
        request.wait = 0 if once else wait
        state: ChildState = replay.ask_hub(
            request.key, request.name, lambda: run.call(request, ChildState, deadline)
        )
        if once:
            replay.store(f"{request.key}:sent", f"send files to {request.name}", {"sent": True})
        self.state, request.parts, self._content = state, [], None
        return state

    def limit(self) -> str:
        """The key of the next time limit on this exchange."""
        return self.replay.count(f"{self.request.key}:limit")

    def outcome(self, operation: Operation, timeout: float | None = None, key: str = "") -> ChildState:
        """Waits until the child ends or asks. `key` is from `limit`, if there is a timeout."""
        replay, run, name = self.replay, self.replay.run, self.request.name
        durable = run.preset.durable and not replay.step
        until, kept, deadline = 0, None, math.inf
        if timeout is not None:
            kept = replay.take(key)
            replay.outcome(f"{key}:passed")
            until = kept["until"] if kept else run.now() + max(1, int(timeout * 1e6))
            if not durable:  # which rather waits for a hub that is away
                deadline = time.monotonic() + timeout

        def look(seconds: float) -> ChildState | None:
            state = self.state
            if state is None:
                state = self.send(seconds, deadline)
            elif not state.task:
                call, asked = AwaitChild(*run.ids, state.id, state.after, seconds), time.monotonic()
                state = self.state = run.call(call, ChildState, deadline)
                if not state.task:  # a hub that is stopping answers at once
                    operation.pause(min(seconds, _LEAST_SECONDS) - (time.monotonic() - asked))
            return state if state.task else None

        def wake() -> Wake:
            assert self.state
            if until and not kept:
                replay.store(key, f"wait for {name}", {"until": until}, "sleep", max(0, until - run.now()))
            return Wake(until, (self.state.id, self.state.after))

        hold = run.hold_seconds if durable else math.inf
        if state := operation.wait(look, wake, hold=hold, until=until):
            return state
        late = Timeout(f"{name} did not answer within {timeout:g} s.")
        raise replay.fail(f"{key}:passed", f"wait for {name}", late) if durable else late


class Child:
    """A child task, from `turn.start`.

    In an async agent, `start`, `answer` and `cancel` work in the background. Await the child to know that
    they are done; `result` does so too.
    """

    def __init__(self, replay: Replay, name: str, content: Content, skill: str, key: str | None) -> None:
        self._replay, self._name = replay, name
        self._key = replay.key("start", (name, skill, content.identity), key, threads=True)
        self._sending: Future[Any] | None = None
        self._first = self._last = Exchange(
            replay, StartChild(*replay.run.ids, self._key, name, skill=skill), content
        )
        self._soon(self._first.send)

    def __repr__(self) -> str:
        return f"Child({self._name!r})"

    def __await__(self) -> Generator[Any, None, Self]:
        if self._sending:
            from meshgate.agents.durable.awaiting import finished

            yield from finished(self._sending).__await__()
        return self

    @property
    def task_id(self) -> str:
        if not self._first.state:
            _join(self._sending)
        assert self._first.state
        return self._first.state.id

    def result(self, timeout: Seconds = None) -> ChildResult:
        """Waits until the child ends or asks a question. Raises `TaskFailed`, or `Timeout`.

        After a timeout the child goes on, and can be waited for again.
        """
        replay, exchange, sending = self._replay, self._last, self._sending
        replay.allow("start(...).result", durable=False)
        seconds = None if timeout is None else seconds_of(timeout, "The timeout of result")
        key = exchange.limit()

        def work(operation: Operation) -> ChildResult:
            _join(sending)
            return ChildResult.of_child(exchange.outcome(operation, seconds, key), self._name, replay.run)

        return replay.perform("start(...).result", key, work)

    def answer(self, text: str = "", *, data: Any = None, files: Files = ()) -> Self:
        """Answers the question that `result` gave. Call `result` again for what follows."""
        replay, content = self._replay, Content("start(...).answer", text, data, files)
        replay.allow("start(...).answer", durable=False)
        key = replay.key("answer", (self._key, content.identity), threads=True)
        exchange = Exchange(replay, StartChild(*replay.run.ids, key, self._name), content)

        def send() -> None:
            exchange.request.reply_to = self.task_id
            exchange.send()

        self._soon(send)
        self._last = exchange
        return self

    def cancel(self) -> Self:
        """Cancels the child, unless it has ended."""
        run = self._replay.run
        run.check()
        self._soon(lambda: run.call(CancelChild(*run.ids, self.task_id), None))
        return self

    def _journal_identity(self) -> object:
        return self._key

    def _soon(self, work: Callable[[], object]) -> None:
        """Does it after all that went before: at once, or on a thread if the caller must not block."""
        earlier, operation = self._sending, self._replay.operation().__enter__()

        def in_order() -> None:
            try:
                _join(earlier)
                work()
            finally:
                operation.__exit__()

        if self._replay.on_loop():
            from meshgate.agents.durable.awaiting import in_thread

            self._sending = in_thread(in_order)
        else:
            in_order()


def _join(sending: "Future[Any] | None") -> None:
    if sending and (error := sending.result()[1]):
        raise error


def start(replay: Replay, name: str, content: Content, skill: str, key: str | None) -> Child:
    _check(replay, "start", name, skill)
    return Child(replay, name, content, skill, key)


def ask(
    replay: Replay,
    name: str,
    content: Content,
    skill: str,
    reply_to: Received | str | None,
    timeout: Seconds,
    key: str | None,
) -> ChildReply:
    _check(replay, "ask", name, skill)
    seconds = None if timeout is None else seconds_of(timeout, "The timeout of turn.ask")
    ref = reply_to.ref if isinstance(reply_to, Received) else reply_to or ""
    # The ref itself is left out of the key: on a replay, the same question may have another.
    place = replay.key("ask", (name, skill, content.identity, bool(ref)), key, threads=True)
    request = StartChild(*replay.run.ids, place, name, skill=skill, kept=True, reply_to=ref)
    exchange = Exchange(replay, request, content)
    limit = exchange.limit()

    def work(operation: Operation) -> ChildReply:
        return ChildReply.of_child(exchange.outcome(operation, seconds, limit), name, replay.run)

    return replay.perform("ask", place, work)


def call_tool(replay: Replay, name: str, request: ToolRequest) -> ToolResult:
    """Always blocks. Inside a step it never suspends, and each attempt of the step calls anew."""
    step = replay.step
    key = replay.key("tool", (name, request, step and (step.id, step.attempt)), threads=True)
    exchange = Exchange(replay, StartChild(*replay.run.ids, key, name, tool=request))
    with replay.operation() as operation:
        return tool_result(exchange.outcome(operation))


def _check(replay: Replay, method: str, name: object, skill: object) -> None:
    replay.allow(method, durable=False)
    if not isinstance(name, str) or not isinstance(skill, str):
        raise Misuse(
            f'turn.{method} takes the names of an agent and a skill, as in turn.{method}("risk", text).'
        )
