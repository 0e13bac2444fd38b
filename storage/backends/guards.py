"""Guards against a store that has lost commits, or that another process writes to."""

import os
from contextlib import suppress
from pathlib import Path

from meshgate import locks
from meshgate.errors import SetupError

LOCK_WAIT_SECONDS = 1.0
GONE = "is gone, empty or an old copy"


class Watermark:
    """A small file beside the store, which says how far the store had come.

    It is written after a commit is synced, so it may be behind the store but is never ahead of it.
    A store that is behind its watermark has therefore been deleted, cut or replaced by an older copy.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None

    def read(self) -> tuple[int, bytes]:
        """The position, and the author of that commit if the store names one."""
        try:
            position, _, author = self.path.read_text("utf-8-sig").strip().partition(" ")
            return int(position), bytes.fromhex(author)
        except (FileNotFoundError, ValueError):  # a power cut may leave it empty
            return 0, b""

    def check(self, position: int, store: str) -> None:
        if position < self.read()[0]:
            raise self.refusal(store, "has lost its latest writes" if position else GONE)

    def refusal(self, store: str, what: str) -> SetupError:
        return SetupError(
            f"{store} {what}: the hub of this home had stored more in it. Nothing was changed. "
            "Put the store back, or run `meshgate restore --replace BACKUP`. "
            f"To go on with what is there, or to begin anew, delete {self.path}."
        )

    def write(self, position: int, author: bytes = b"") -> None:
        with suppress(OSError):  # the commit stands, and a watermark may be behind
            if self._descriptor is None:
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._descriptor, f"{position:020} {author.hex()}\n".encode(), 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class LocalGuard:
    """Makes this process the only writer of a store in the home, and notices if its files are taken away."""

    def __init__(self, store: Path, watermark: Watermark) -> None:
        self.watermark = watermark
        self._inodes: dict[str, int] = {}
        # The lock is on the folder. A lock file can be deleted while it is held, and then taken again.
        self._lock = locks.acquire(store.resolve().parent, wait=LOCK_WAIT_SECONDS)
        if self._lock is None:
            raise SetupError(f"Another meshgate process has {store} open. Stop it, or choose another --home.")

    def watch(self, *files: Path) -> None:
        self._inodes = {str(file): file.stat().st_ino for file in files}

    def check_files(self) -> None:
        """Writes to a file that was deleted would succeed, and be lost at the next start."""
        for file, inode in self._inodes.items():
            with suppress(FileNotFoundError):
                if os.stat(file).st_ino == inode:
                    continue
            raise OSError(f"{file} was deleted or replaced while the hub had it open")

    def close(self) -> None:
        self.watermark.close()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
