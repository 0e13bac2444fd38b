"""A call of a remote skill that one open request waits for, at `/v1/tools` or `/mcp`."""

from functools import partial

from gevent.event import Event

from meshgate.control.core import Core
from meshgate.errors import Canceled
from meshgate.gateway.access.principal import Principal
from meshgate.gateway.cancellation import run_cancellable
from meshgate.gateway.catalog import outbounds
from meshgate.storage.memory import Memory
from meshgate.web.origins import Environ
from meshgate.wire import traceparent
from meshgate.wire.tools import ToolRequest, ToolResult


def remote_tools(live: Memory, caller: Principal) -> dict[str, outbounds.RemoteTool]:
    """Those that a caller may use: all for the operator, and none without `--tools`."""
    return outbounds.tools(live, _preset(caller)) if caller.is_admin or "tools" in caller.scopes else {}


class HeldRemoteCall:
    """Calls one remote skill for a caller. Each caller's conversations are kept apart."""

    def __init__(self, core: Core, caller: Principal, environ: Environ) -> None:
        self._gateway, self._caller, self._cancelled = core.gateway, caller, Event()
        self._parent = traceparent.checked(environ.get("HTTP_TRACEPARENT", ""))

    def run(self, name: str, request: ToolRequest) -> ToolResult:
        caller = self._caller
        self._gateway.stats.note("tool.request", caller, detail=name)
        conversation = request.conversation and f"{caller.id} {request.conversation}"
        call = partial(self._gateway.remotes.call_tool, preset=_preset(caller), traceparent=self._parent)
        return run_cancellable(partial(call, name, request, conversation), self._watch)

    def cancel(self) -> None:
        """From any greenlet. It cancels the remote's task too."""
        self._cancelled.set()

    def _watch(self) -> None:
        self._cancelled.wait()
        raise Canceled("The call was cancelled.")


def _preset(caller: Principal) -> str | None:
    """An outbound that is kept for one preset is not for other programs, but for the operator."""
    return None if caller.is_admin else ""
