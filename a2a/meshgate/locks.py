"""Locks on files and folders. The kernel lets go of one when its process dies, however it dies."""

import fcntl
import os
import time
from pathlib import Path


def acquire(path: Path, *, wait: float = 0.0, shared: bool = False) -> int | None:
    """The descriptor that holds the lock, or None if it stayed taken for `wait` seconds."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + wait
    while not _take(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
        if time.monotonic() >= deadline:
            os.close(descriptor)
            return None
        time.sleep(0.02)
    return descriptor


def is_held(path: Path) -> bool:
    """False too if the file is not there, or not ours to write. It is never created."""
    if not os.access(path, os.W_OK):
        return False
    try:
        with path.open("r+b", 0) as file:
            return not _take(file.fileno(), fcntl.LOCK_EX)
    except FileNotFoundError:
        return False


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
