"""The supervisor that `serve` starts: `python -m meshgate.agents.supervision.beside_hub MASTER_PID LOCK_FD`.

It lives as long as gunicorn's master, so a turn outlives a hub process that dies. It writes its own pid to
LOCK_FD, since the hub process that starts it may die first. Whenever the agents have loaded, it adds their
names as a line of JSON. If they do not load at first, it exits with 1.
"""

import json
import os
import sys
from contextlib import suppress

from meshgate import settings
from meshgate.agents.supervision.messages import Orders
from meshgate.agents.supervision.supervisor import Supervisor
from meshgate.errors import MeshgateError
from meshgate.home import Home


def main(master: int, lock: int) -> int:
    def record(names: list[str]) -> None:
        with suppress(OSError):  # a full disk must not stop the worker
            os.write(lock, json.dumps(names).encode() + b"\n")

    os.write(lock, b"%d\n" % os.getpid())
    home = Home()
    chosen = settings.load(home)
    orders = Orders(
        sources=chosen.agents,
        home=str(home.path),
        drain_seconds=chosen.drain_ms / 1000,
        beside_hub=True,
        reload=chosen.reload,
    )
    return Supervisor(
        orders, chosen.wedged_worker_ms / 1000, on_loaded=record, orphaned=lambda: _gone(master)
    ).run()


def _gone(pid: int) -> bool:
    """A zombie is gone too, where /proc tells."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"Z")
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


if __name__ == "__main__":
    try:
        sys.exit(main(int(sys.argv[1]), int(sys.argv[2])))
    except MeshgateError as failure:
        sys.exit(f"meshgate: {failure}")
