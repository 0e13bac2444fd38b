"""Tells the operator, in the log, how far a migration has come."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import gevent

from meshgate.storage.rows import FORMAT

REPORT_SECONDS = 3.0

log = logging.getLogger("meshgate")


class Progress:
    """The stage that a migration is at. Any thread may update it."""

    def __init__(self) -> None:
        self.begin("starting")

    def begin(self, stage: str, total: int = 0) -> None:
        """`total` is what `done` will rise to, or 0 if the stage cannot be measured."""
        self.stage, self.done, self.total = stage, 0, total

    def __str__(self) -> str:
        return f"{self.stage}, {min(100 * self.done // self.total, 100)}%" if self.total else self.stage


@contextmanager
def reported(store: str, found: int) -> Iterator[Progress]:
    def report() -> None:
        while True:
            gevent.sleep(REPORT_SECONDS)
            log.info("Migrating: %s.", progress)

    log.info("Migrating %s from storage format %d to %d. It is safe to interrupt.", store, found, FORMAT)
    progress, began, reporter = Progress(), time.monotonic(), gevent.spawn(report)
    try:
        yield progress
    finally:
        reporter.kill(block=False)
    log.info("Migrated in %.1f s.", time.monotonic() - began)
