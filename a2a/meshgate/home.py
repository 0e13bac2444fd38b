"""The folder that holds a hub's data, and how local programs find the hub that runs in it."""

import fcntl
import json
import os
import secrets
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from meshgate.errors import SetupError
from meshgate.locks import is_held


class Home:
    """The folder `path`, else MESHGATE_HOME, else the platform's data folder."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("MESHGATE_HOME") or platformdirs.user_data_dir("meshgate")
        self.path = Path(chosen).expanduser().absolute()
        self.settings_file = self.path / "meshgate.toml"
        self.token_file = self.path / "admin.token"
        self.lock_file = self.path / "hub.lock"
        self.address_file = self.path / "hub.json"

    def prepare(self) -> None:
        """Makes the folder and the admin token, if they are not there."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.lock_file.touch(0o600)
            if not self.admin_token():
                write_private(self.token_file, secrets.token_urlsafe(32).encode() + b"\n")
        except OSError as error:
            raise SetupError(
                f"Cannot write in the home {self.path}: {error.strerror}. "
                "Choose a folder that you can write, with --home or MESHGATE_HOME."
            ) from None

    def admin_token(self) -> str | None:
        try:
            return self.token_file.read_text("utf-8-sig").strip() or None
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None

    def running_hub(self) -> dict[str, Any] | None:
        """The `url`, `pid` and `master` pid of the hub that holds this home now.

        A stale address is never given: whoever took the port since must not be sent the token.
        """
        if not (is_held(self.address_file) or is_held(self.lock_file)):
            return None
        try:
            found: dict[str, Any] = json.loads(self.address_file.read_bytes())
        except FileNotFoundError:
            return None
        return found

    def announce(self, url: str, master: int) -> None:
        write_private(
            self.address_file, json.dumps({"url": url, "pid": os.getpid(), "master": master}).encode()
        )

    def worker_lock(self, worker_id: str) -> Path:
        """Each local worker and hub process holds such a file, so that its death is known at once."""
        return self.path / "workers" / f"{worker_id}.lock"

    def has_died(self, worker_id: str) -> bool:
        lock = self.worker_lock(worker_id)
        return os.access(lock, os.W_OK) and not is_held(lock)

    def remove_dead_locks(self, keep: set[str]) -> None:
        for lock in self.path.glob("workers/*.lock"):
            with suppress(FileNotFoundError):
                # A new file may be about to be locked.
                if lock.stem not in keep and lock.stat().st_mtime < time.time() - 60 and not is_held(lock):
                    lock.unlink()


def write_private(path: Path, content: bytes) -> None:
    """Replaces a file in one step, synced, readable by its owner alone."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    with open(draft, "wb", opener=private) as file:
        file.write(content)
        file.flush()
        full_sync(file.fileno())
    draft.replace(path)


def full_sync(descriptor: int) -> None:
    """Waits until what was written is on the disk. On macOS, `fsync` stops at the drive's cache."""
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def sync(path: Path) -> None:
    """Waits until a file's bytes, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        full_sync(descriptor)
    finally:
        os.close(descriptor)


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)
