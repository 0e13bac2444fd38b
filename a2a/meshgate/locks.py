"""Locks on files and folders. The kernel lets go of one when its process dies, however it dies."""

import fcntl
import os
import time
from pathlib import Path


def acquire(path: Path, *, wait: float = 0.0, shared: bool = False) -> int | None:
    """The descriptor that holds the lock, or None if it stayed taken for `wait` seconds."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + wait
    while True:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
            time.sleep(0.02)
        else:
            return descriptor


def is_held(path: Path) -> bool:
    if not os.access(path, os.W_OK):
        return False
    descriptor = acquire(path)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None
