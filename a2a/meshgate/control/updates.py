"""Whether there is a newer release. A check that failed never reads as "up to date"."""

import platform
import re
import threading
import time

from meshgate import __version__
from meshgate.control import releases
from meshgate.control.views.catalog import View
from meshgate.wire.text import iso, now_us

KEEP_SECONDS = 6 * 3600
KEEP_FAILURE_SECONDS = 300

_FINAL = re.compile(r"v?(\d{1,9}(?:\.\d{1,9})+)")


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
    latest = max(filter(_FINAL.fullmatch, origin.releases()), key=_numbers, default=None)
    if latest is None:
        raise releases.NoAnswer(f"{origin.name} has no release yet.")
    newer = _numbers(latest) > _numbers(__version__)
    return {
        "ok": True,
        "latest": latest.removeprefix("v"),
        "hasUpdate": newer,
        "ahead": _numbers(latest) < _numbers(__version__),
        "command": origin.upgrade(latest) if newer else None,
    }


def _numbers(version: str) -> list[int]:
    """1.2.0 is 1.2."""
    return [int(number) for number in re.sub(r"(\.0)+$", "", _FINAL.findall(version)[0]).split(".")]
