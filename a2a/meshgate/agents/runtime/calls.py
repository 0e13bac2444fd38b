"""What a running turn asks of the hub. A call outlasts a restart of the hub, unless it could run twice."""

import time

from meshgate.agents.runtime.outbox import Outbox
from meshgate.agents.runtime.run import Run
from meshgate.client.http.hub_api import ANSWER_SECONDS, HubApi
from meshgate.errors import HubUnreachable, OutcomeUnknown, Timeout, Unavailable
from meshgate.wire.calls import Ask, Call, CallTool

_TOOL_SECONDS = 24 * 3600.0  # the hub applies the outbound's own limit
_GRACE_SECONDS = 2.0
_PAUSE_SECONDS = 0.1


def call_hub(hub: HubApi, outbox: Outbox, run: Run, call: Call, deadline: float) -> bytes:
    while True:
        _await_link(outbox, run, deadline)
        patience = min(_patience(call), max(0, deadline - time.monotonic()) + _GRACE_SECONDS)
        try:
            return hub.post("/v1/worker/call", call, patience)
        except (HubUnreachable, Timeout, Unavailable) as error:
            run.check()
            if isinstance(call, CallTool) and isinstance(error, HubUnreachable):
                raise OutcomeUnknown(
                    f"The hub was lost while {call.name} ran, so it may have run or not."
                ) from None
            if isinstance(call, CallTool):
                raise
            if time.monotonic() >= deadline:
                raise Timeout(f"No answer came in time. {error}") from None
        time.sleep(_PAUSE_SECONDS)


def _await_link(outbox: Outbox, run: Run, deadline: float) -> None:
    """A hub that has just started knows the run only once the worker has come back."""
    with outbox.changed:
        while not (outbox.link or run.stopped):
            if time.monotonic() >= deadline:
                raise Timeout("No answer came in time: the hub cannot be reached.")
            outbox.changed.wait(_PAUSE_SECONDS)
    run.check()


def _patience(call: Call) -> float:
    if isinstance(call, CallTool):
        return _TOOL_SECONDS
    return ANSWER_SECONDS + (call.wait if isinstance(call, Ask) else 0)
