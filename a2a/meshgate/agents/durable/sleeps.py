"""`turn.sleep`: a wait whose end is stored, by the hub's clock."""

import math
from datetime import datetime, timedelta
from types import FrameType

from meshgate.agents.durable.arguments import digest, fingerprint
from meshgate.agents.durable.replay import Replay
from meshgate.agents.durable.waits import Operation, Wake
from meshgate.agents.runtime.run import Misuse

MAX_SECONDS = 100 * 365 * 86400


def seconds_of(length: float | timedelta, what: str) -> float:
    """`what` names the parameter, for an error. A time that has passed is 0."""
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds <= MAX_SECONDS:
        raise Misuse(f"{what} takes seconds or a timedelta, of up to 100 years, not {length!r:.80}.")
    return float(max(seconds, 0))


def sleep(replay: Replay, length: float | timedelta | datetime, key: str | None, caller: FrameType) -> None:
    replay.allow("sleep")
    run = replay.run
    if isinstance(length, datetime):
        seconds = seconds_of(length.timestamp() - run.now() / 1e6, "turn.sleep")
        identity: object = length.isoformat()
    else:
        identity = seconds = seconds_of(length, "turn.sleep")
    site = "" if key else _site(replay, caller)
    branch = replay.branch
    place = replay.key("sleep", (identity, branch), key)
    # With unchanged code the site decides, so the length may differ on a replay, as with jitter or `now()`.
    if (at_site := replay.sleeps.get(site)) in replay.stored:
        place = at_site
    while place in replay.slept:
        place = replay.key("sleep", (identity, branch), key)
    replay.slept.add(place)
    stored = replay.take(place)
    until = stored["until"] if stored else run.now() + math.ceil(seconds * 1e6)

    def work(operation: Operation) -> None:
        if not stored:
            replay.store(place, key or "sleep", {"until": until, "site": site}, "sleep", int(seconds * 1e6))
        left = (until - run.now()) / 1e6
        if left > 0:
            hold = math.inf if left <= run.hold_seconds else 0
            operation.wait(operation.pause, lambda: Wake(until), hold=hold, until=until)

    return replay.perform("sleep", place, work, quick=bool(stored) and until <= run.now())


def _site(replay: Replay, caller: FrameType) -> str:
    """Names a call by its place in the code, and by how often the function has come there."""
    code = caller.f_code
    return replay.count(digest(fingerprint((code.co_qualname, code.co_code, caller.f_lasti, replay.branch))))
