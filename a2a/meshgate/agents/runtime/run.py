"""One run of a task: its numbered output, its stop signal, and its line to the hub."""

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, cast

import msgspec

from meshgate.agents.results import Unsendable, to_json, to_text, too_large
from meshgate.agents.runtime.sessions import Session, Sessions
from meshgate.errors import Canceled, Failed
from meshgate.wire.a2a import Part
from meshgate.wire.calls import Call
from meshgate.wire.json import encode
from meshgate.wire.presets import Preset
from meshgate.wire.worker import MAX_STATE_BYTES, Chunk, End, Output, Progress, Save, Start, Suspend

if TYPE_CHECKING:
    import asyncio
    from pathlib import Path

    from meshgate.agents.durable.marks import Marks
    from meshgate.agents.durable.replay import Replay
    from meshgate.agents.runtime.logs import TurnLog
    from meshgate.client.files import File

WINDOW_BYTES = 256 << 10  # a run waits while so much of its output is not yet stored
FRAME_MARGIN_BYTES = 3 << 20  # a hub takes frames so much larger than its max_output_bytes
HOLD_SECONDS = 5.0  # a durable run suspends rather than hold its thread for longer


class Suspended(BaseException):
    """Unwinds a durable function that has to wait. It will be called again, from its top.

    Catching it changes nothing: the run is over, and each later use of the turn raises it again.
    """


class Misuse(Failed):
    """The agent used its turn in a way that cannot work. The text says what to write instead."""


class Transfers(Protocol):
    """The hub's store of large files."""

    def upload(self, run: "Run", file: "File") -> str:
        """Gives its URL."""

    def size(self, run: "Run", stored: str) -> int | None:
        """Of the file with that id. None if there is none that the run may read."""

    def download(self, run: "Run", stored: str, path: "Path") -> None:
        """Writes the file with that id to `path`."""


class Host(Protocol):
    """Where a run takes place: a worker, or a test with no hub."""

    max_output_bytes: int
    sessions: Sessions
    hold_seconds: float
    draining: bool
    apart: bool  # it runs one turn at a time, each a suspect of a crash
    transfers: Transfers

    def put(self, run: "Run", output: Output, *, final: bool) -> None:
        """Numbers the output and sends it. If `final`, the turn is ending, and the write may be shared."""

    def store(self, run: "Run", output: Output) -> None:
        """Sends the output, and returns once it is stored or the run is stopped."""

    def wait(self, run: "Run", unstored: int) -> None:
        """Returns once at most so many of its bytes are not stored, or the run is stopped."""

    def call(self, run: "Run", call: Call, kind: Any, deadline: float) -> Any:
        """Asks the hub, and decodes its answer as `kind`. `deadline` is by `time.monotonic`."""


class Run:
    """One call of an agent's function. A task has another after a question, a suspension or a lost worker."""

    # Most runs have none of these.
    suspended = False
    replay: "Replay | None" = None
    marks: "Marks | None" = None
    log: "TurnLog | None" = None
    loop: "asyncio.AbstractEventLoop | None" = None  # while the function's own coroutine runs
    main_task: object = None
    loop_thread = 0

    def __init__(self, start: Start, preset: Preset, host: Host) -> None:
        self.start = start
        self.preset = preset
        self.host = host
        self.ids = (start.task, start.run)
        self.cleanups: list[Callable[[], object]] = []  # called when the function has returned
        self.stopped = self.ended = self.returned = False
        self.number = self.stored = 0  # of its outputs
        self.unstored = 0  # bytes
        self.thread = 0  # the one that calls the function
        self._began = time.monotonic()
        self.size = 0  # of its output, against the task's limit
        self._on_stop: list[tuple[Callable[[], object], bool]] = []

    @property
    def crowded(self) -> bool:
        return self.unstored > WINDOW_BYTES

    @property
    def catching_up(self) -> bool:
        """Whether a durable function is going over what it did before."""
        return self.replay is not None and self.replay.catching_up

    @property
    def hold_seconds(self) -> float:
        """How long a wait may hold the thread. A suspect of a crash suspends at once, which clears it."""
        return 0 if self.host.apart else self.host.hold_seconds

    def now(self) -> int:
        """For a durable run, the hub's clock in microseconds."""
        return self.start.now + int((time.monotonic() - self._began) * 1e6)

    def temporary(self) -> Session:
        """A dict and a folder that last as long as the run."""
        session = Session()
        self.cleanups.append(session.close)
        return session

    def make_room(self) -> None:
        if self.crowded:
            self.host.wait(self, WINDOW_BYTES // 2)

    def send(self, output: Output) -> None:
        self._check_awake()
        self.make_room()
        self.host.put(self, output, final=False)

    def send_chunk(self, chunk: Chunk, *, final: bool) -> None:
        if self.marks:
            self.marks.chunk(chunk, final=final)
        else:
            self.host.put(self, chunk, final=final)

    def finish(self, last: End | Suspend, *, final: bool) -> None:
        if self.log:
            self.log.send()
        self.host.put(self, last, final=final)

    def suspend(self, waits: Suspend) -> None:
        self.suspended = True
        self.finish(waits, final=False)
        for callback, or_suspended in self._on_stop:
            if or_suspended:
                callback()

    def call(self, call: Call, kind: Any, deadline: float = math.inf) -> Any:
        self.check()
        try:
            return self.host.call(self, call, kind, deadline)
        except Canceled:
            self._check_awake()
            raise

    def counted(self, parts: list[Part]) -> list[Part]:
        """The parts, already encoded, and counted against the task's limit."""
        for part in parts:
            if part.data is not msgspec.UNSET:
                read_back(part.data)
        data = encode(parts)
        self.count(len(data))
        return cast(list[Part], msgspec.Raw(data))

    def progress(self, text: str) -> None:
        text = to_text(text)
        self.count(len(encode(text)))
        report = Progress(*self.ids, 0, text)
        if self.marks and self.replay and not self.replay.step:  # a replay skips a step's reports anyway
            self._check_awake()
            self.make_room()
            self.marks.progress(report)
        else:
            self.send(report)

    def count(self, size: int) -> None:
        if self.size + size > self.host.max_output_bytes:
            raise too_large(self.host.max_output_bytes)
        self.size += size

    def saved(self, state: object) -> Save:
        if not isinstance(state, dict):
            raise Unsendable(
                f"a turn.state of type {type(state).__name__}", "It must be a dict of JSON values."
            )
        try:
            data = to_json(state)
            read_back(data)
        except Unsendable as error:
            raise Unsendable(f"a turn.state with {error.what}", "It must be a dict of JSON values.") from None
        if len(data) > MAX_STATE_BYTES:
            raise Unsendable(f"a turn.state of more than {MAX_STATE_BYTES:,} bytes", "Keep less in it.")
        return Save(*self.ids, 0, cast(dict[str, Any], data))

    def check(self) -> None:
        self._check_awake()
        if self.stopped or self.ended:
            raise Canceled("The turn is over: it returned, was cancelled, or ran out of time.")

    def when_stopped(self, callback: Callable[[], object], *, or_suspended: bool = False) -> None:
        """The callback must be quick, and safe to call twice."""
        self._on_stop.append((callback, or_suspended))
        if self.stopped or (or_suspended and self.suspended):
            callback()

    def stop(self) -> None:
        self.stopped = True
        for callback, _ in self._on_stop:
            callback()

    def _check_awake(self) -> None:
        if self.suspended:
            raise Suspended


def read_back(data: msgspec.Raw) -> Any:
    """Decodes JSON as the hub will. Python writes some that the hub cannot read, such as huge numbers."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError as error:
        raise Unsendable(f"data that the hub cannot read ({error})", "Give it as a str.") from None
