"""Moves large files between a worker and its hub, a piece at a time."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from meshgate.agents.runtime.calls import with_retries
from meshgate.agents.runtime.outbox import Outbox
from meshgate.agents.runtime.run import Run
from meshgate.client.files import File
from meshgate.client.http.hub_api import HubApi
from meshgate.errors import HubUnreachable, NotFound
from meshgate.wire.files import FILES_PATH, Uploaded

T = TypeVar("T")

_TRIES = 8  # each may move gigabytes, and a proxy that cuts one off will cut off all
# A download is synced in steps of this size. Left to itself, the system would write gigabytes in one burst,
# and each commit of a hub on the same disk would wait behind that.
_SYNC_BYTES = 4 << 20


class HubTransfers:
    """The `Transfers` of a worker. They always go to its own hub, whatever host a file's URL names."""

    def __init__(self, hub: HubApi, outbox: Outbox, before: Callable[[], object]) -> None:
        self._hub, self._outbox, self._before = hub, outbox, before

    def upload(self, run: Run, file: File) -> str:
        media_type = file.media_type if file.media_type.isascii() and file.media_type.isprintable() else ""
        name = "".join(filter(str.isprintable, file.name))[-255:]
        query = {"name": name, "task": run.start.task, "run": run.start.run}
        content = file.path or bytes(file.content)
        answer = self._retried(run, lambda: self._hub.upload(FILES_PATH, content, media_type, **query))
        return msgspec.json.decode(answer, type=Uploaded).url

    def size(self, run: Run, stored: str) -> int | None:
        def look() -> int:
            with self._hub.stream(f"{FILES_PATH}/{stored}", task=run.start.task, run=run.start.run) as call:
                return int(call.headers["Content-Length"])

        try:
            return self._retried(run, look)
        except NotFound:
            return None

    def download(self, run: Run, stored: str, path: Path) -> None:
        def fetch() -> None:
            answer = self._hub.stream(f"{FILES_PATH}/{stored}", task=run.start.task, run=run.start.run)
            with answer as call, path.open("wb") as target:
                synced = 0
                for piece in call.iter_content():
                    run.check()
                    target.write(piece)
                    if target.tell() - synced >= _SYNC_BYTES:
                        os.fsync(target.fileno())
                        synced = target.tell()
                if target.tell() != int(call.headers["Content-Length"]):
                    raise HubUnreachable("The hub hung up in the middle of a file.")

        self._retried(run, fetch)

    def _retried(self, run: Run, request: Callable[[], T]) -> T:
        run.check()
        self._before()
        return with_retries(request, self._outbox, run, math.inf, _TRIES)
