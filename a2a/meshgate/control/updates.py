"""Whether there is a newer release. A check that failed never reads as "up to date"."""

import platform
import threading
import time
from contextlib import suppress

from packaging.version import Version

from meshgate import __version__
from meshgate.control import releases
from meshgate.control.views.catalog import View
from meshgate.wire.text import iso, now_us

KEEP_SECONDS = 6 * 3600
KEEP_FAILURE_SECONDS = 300


class Checker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answer: View = {}
        self._expires = 0.0

    def __call__(self, *, refresh: bool = False) -> View:
        with self._lock:
            cached = bool(self._answer) and not refresh and time.monotonic() < self._expires
            if not cached:
                self._answer = _ask()
                self._expires = time.monotonic() + (
                    KEEP_SECONDS if self._answer["ok"] else KEEP_FAILURE_SECONDS
                )
            return self._answer | {"cached": cached}


check = Checker()


def _ask() -> View:
    answer: View = dict.fromkeys(("latest", "error", "source", "command")) | {
        "ok": False,
        "current": __version__,
        "hasUpdate": False,
        "ahead": False,
        "checkedAt": iso(now_us()),
        "runtime": f"{platform.python_implementation()} {platform.python_version()}",
    }
    try:
        origin = releases.origin()
        answer["source"] = origin.name
        return answer | _compared(origin)
    except releases.NoAnswer as error:
        return answer | {"error": str(error)}


def _compared(origin: releases.Origin) -> View:
    tags = {}
    for tag in origin.releases():
        with suppress(ValueError):  # not a version
            tags[Version(tag)] = tag
    latest = max((one for one in tags if len(one.release) > 1 and not one.is_prerelease), default=None)
    if latest is None:
        raise releases.NoAnswer(f"{origin.name} has no release yet.")
    current = Version(__version__)
    command = origin.upgrade(tags[latest]) if latest > current else None
    verdict = {"hasUpdate": latest > current, "ahead": latest < current}
    return verdict | {"ok": True, "latest": str(latest), "command": command}
