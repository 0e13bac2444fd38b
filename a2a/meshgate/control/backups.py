"""A backup of the running hub."""

import errno
from collections.abc import Iterator
from contextlib import closing, suppress

import gevent

from meshgate.control.actions.base import Context
from meshgate.control.core import Core
from meshgate.errors import Unavailable
from meshgate.storage.upkeep import backup

PAUSE_SECONDS = 0.001  # between pieces; with none, the event loop would not look at its sockets


def size(core: Core) -> int:
    """About how many lines it will have."""
    return core.store.scan(backup.size)


def stream(core: Core, source: str) -> Iterator[bytes]:
    with suppress(Unavailable):  # a full disk is when a backup is wanted most
        Context(core, "data.backup", source, "").write(lambda _: None)
    return _paced(core)


def _paced(core: Core) -> Iterator[bytes]:
    try:
        with closing(backup.pieces(core.store.backend)) as pieces:
            for piece in pieces:
                yield piece
                gevent.sleep(PAUSE_SECONDS)
    except core.store.backend.faults as error:
        core.store.failed_read(error)
        raise ConnectionResetError(errno.ECONNRESET, "the backup was cut off") from None
