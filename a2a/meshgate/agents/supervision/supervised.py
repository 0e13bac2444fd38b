"""The worker that the supervisor starts: `python -m meshgate.agents.supervision.supervised FD`.

On that socket it writes JSON lines: `{"names"}` once the agents have loaded, `{"ready"}` when the hub has
taken them, and `{"files"}` for what to watch. When the socket closes, the supervisor has died.
"""

import json
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from meshgate import settings
from meshgate.agents import loader
from meshgate.agents.supervision import process
from meshgate.client.http.hub_api import HubApi
from meshgate.errors import MeshgateError
from meshgate.home import Home
from meshgate.wire.text import printable

_LOOK_SECONDS = 1.0


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    line = socket.socket(fileno=descriptor)
    home = Home()
    chosen = settings.load(home)
    process.prepare()
    hub = _own_hub(home)
    sys.dont_write_bytecode |= chosen.reload  # cached bytecode misses an edit made within the second
    threading.Thread(target=_follow, args=(line,), name="meshgate-supervised", daemon=True).start()
    try:
        agents = loader.load(chosen.agents, [home.path])
    except MeshgateError as error:
        _report(line, files=loader.local_files() + getattr(error, "files", []))
        raise
    _report(line, names=list(agents), files=loader.local_files())
    if chosen.reload:
        threading.Thread(target=_report_imports, args=(line,), name="meshgate-imports", daemon=True).start()
    process.work(agents, hub, chosen.drain_ms / 1000, lambda: _report(line, ready=True))


def _own_hub(home: Home) -> HubApi:
    """MESHGATE_HUB and MESHGATE_TOKEN are left for the agents, and not heeded here."""
    theirs = {name: os.environ.pop(name) for name in ("MESHGATE_HUB", "MESHGATE_TOKEN") if name in os.environ}
    hub = HubApi(home=home.path)
    os.environ.update(theirs)
    return hub


def _report(line: socket.socket, **news: object) -> None:
    with suppress(OSError):
        line.sendall(json.dumps(news).encode() + b"\n")


def _follow(line: socket.socket) -> None:
    with suppress(OSError):
        line.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


def _report_imports(line: socket.socket) -> None:
    """Of the modules that agents import as they run."""
    known = 0
    while True:
        time.sleep(_LOOK_SECONDS)
        if known != (known := len(sys.modules)):
            _report(line, files=loader.local_files())


if __name__ == "__main__":
    try:
        main(int(sys.argv.pop()))
    except MeshgateError as failure:
        sys.exit(f"meshgate: {printable(str(failure))}")
