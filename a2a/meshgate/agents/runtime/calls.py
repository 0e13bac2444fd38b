"""What a running turn asks of the hub. Each call is safe to send again, so it outlasts a restart."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from meshgate.agents.runtime.outbox import Outbox
from meshgate.agents.runtime.run import Run
from meshgate.client.http.hub_api import ANSWER_SECONDS, HubApi
from meshgate.errors import HubUnreachable, Timeout, Unavailable
from meshgate.wire.calls import AwaitChild, Call, StartChild

T = TypeVar("T")

_GRACE_SECONDS = 2.0
_PAUSE_SECONDS = 0.1


def call_hub(hub: HubApi, outbox: Outbox, run: Run, call: Call, deadline: float) -> bytes:
    def post() -> bytes:
        usual = ANSWER_SECONDS + (call.wait if isinstance(call, StartChild | AwaitChild) else 0)
        patience = min(usual, max(0, deadline - time.monotonic()) + _GRACE_SECONDS)
        return hub.post("/v1/worker/call", call, patience)

    return with_retries(post, outbox, run, deadline)


def with_retries(
    request: Callable[[], T], outbox: Outbox, run: Run, deadline: float, tries: float = math.inf
) -> T:
    """Makes the request until the hub answers it, the run is over, or `deadline` has passed."""
    while True:
        _await_link(outbox, run, deadline)
        try:
            return request()
        except (HubUnreachable, Timeout, Unavailable) as error:
            run.check()
            if (tries := tries - 1) <= 0:
                raise
            if time.monotonic() >= deadline:
                raise Timeout(f"No answer came in time. {error}") from None
        time.sleep(_PAUSE_SECONDS)


def _await_link(outbox: Outbox, run: Run, deadline: float) -> None:
    """A hub that has just started knows the run only once the worker has come back."""
    with outbox.changed:
        while not (outbox.link or run.stopped or run.ended):
            if time.monotonic() >= deadline:
                raise Timeout("No answer came in time: the hub cannot be reached.")
            outbox.changed.wait(_PAUSE_SECONDS)
    run.check()
