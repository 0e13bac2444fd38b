"""What a supervisor and its worker processes tell each other."""

import msgspec

REFUSED = 78  # the exit status of a worker that the hub will never take: EX_CONFIG of sysexits.h
BEAT_SECONDS = 0.5


class Orders(msgspec.Struct, frozen=True, kw_only=True):
    """What a worker process is to run, and for which hub. It is the process's argument, as JSON."""

    sources: list[str]
    home: str
    drain_seconds: float
    hub_url: str | None = None
    beside_hub: bool = False  # started by `serve`, and not by `meshgate worker`
    reload: bool = False
    apart: bool = False  # it runs only the suspects of a crash, one at a time


class Report(msgspec.Struct, omit_defaults=True, tag=True):
    """A line of JSON from a worker process to its supervisor."""


class Imported(Report):
    """Source files to watch for changes."""

    files: list[str]


class Loaded(Report):
    """The agents have been imported."""

    names: list[str]


class Ready(Report):
    """The hub has taken the agents."""


class Beat(Report):
    """A heartbeat, sent by a Python thread. They stop while a C call holds the GIL."""

    turns: int
    abandoned: int


class Isolate(Report):
    """The hub asks for so many apart workers."""

    count: int


class Draining(Report):
    """It has been told to stop, and takes no new turns."""


decode_report = msgspec.json.Decoder(Imported | Loaded | Ready | Beat | Isolate | Draining).decode
