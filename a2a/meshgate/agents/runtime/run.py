"""One run of a task: its numbered output, its stop signal, and its line to the hub."""

import math
from collections.abc import Callable
from typing import Any, Protocol, cast

import msgspec

from meshgate.agents.results import Unsendable, to_json, to_text, too_large
from meshgate.agents.runtime.sessions import Sessions
from meshgate.errors import Canceled
from meshgate.wire.a2a import Part
from meshgate.wire.calls import Call
from meshgate.wire.json import encode
from meshgate.wire.presets import Preset
from meshgate.wire.worker import MAX_STATE_BYTES, Output, Progress, Save, Start

WINDOW_BYTES = 256 << 10  # a run waits while so much of its output is not yet stored
FRAME_MARGIN_BYTES = 3 << 20  # a hub takes frames so much larger than its max_output_bytes


class Host(Protocol):
    """Where a run takes place: a worker, or a test with no hub."""

    max_output_bytes: int
    sessions: Sessions

    def put(self, run: "Run", output: Output, *, final: bool) -> None:
        """Numbers the output and sends it. If `final`, the turn is ending, and the write may be shared."""

    def wait(self, run: "Run", unstored: int) -> None:
        """Returns once at most so many of its bytes are not stored, or the run is stopped."""

    def call(self, run: "Run", call: Call, kind: Any, deadline: float) -> Any:
        """Asks the hub, and decodes its answer as `kind`. `deadline` is by `time.monotonic`."""


class Run:
    def __init__(self, start: Start, preset: Preset, host: Host) -> None:
        self.start = start
        self.preset = preset
        self.host = host
        self.ids = (start.task, start.run)
        self.cleanups: list[Callable[[], object]] = []  # called when the function has returned
        self.stopped = self.ended = self.returned = False
        self.number = self.unstored = 0
        self._size = 0
        self._on_stop: list[Callable[[], object]] = []

    @property
    def crowded(self) -> bool:
        return self.unstored > WINDOW_BYTES

    def make_room(self) -> None:
        if self.unstored > WINDOW_BYTES:
            self.host.wait(self, WINDOW_BYTES // 2)

    def send(self, output: Output) -> None:
        self.make_room()
        self.host.put(self, output, final=False)

    def call(self, call: Call, kind: Any, deadline: float = math.inf) -> Any:
        self.check()
        return self.host.call(self, call, kind, deadline)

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
        self.send(Progress(*self.ids, 0, text))

    def count(self, size: int) -> None:
        if self._size + size > self.host.max_output_bytes:
            raise too_large(self.host.max_output_bytes)
        self._size += size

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
        if self.stopped or self.ended:
            raise Canceled("The turn is over: it returned, was cancelled, or ran out of time.")

    def when_stopped(self, callback: Callable[[], object]) -> None:
        """The callback must be quick, and safe to call twice."""
        self._on_stop.append(callback)
        if self.stopped:
            callback()

    def stop(self) -> None:
        self.stopped = True
        for callback in self._on_stop:
            callback()


def read_back(data: msgspec.Raw) -> Any:
    """Decodes JSON as the hub will. Python writes some that the hub cannot read, such as huge numbers."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError as error:
        raise Unsendable(f"data that the hub cannot read ({error})", "Give it as a str.") from None
