"""Prunes by itself, once the setting `retention_ms` is set."""

import logging
import time
from collections import Counter

import gevent

from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.store import Store
from meshgate.storage.upkeep import prune
from meshgate.wire.text import now_us

log = logging.getLogger("meshgate")


def interval(retention_ms: int) -> float:
    """The seconds between runs: a tenth of the retention, from one second to ten minutes."""
    return min(max(retention_ms / 10_000, 1), 600)


def enforce(store: Store, cluster: Cluster, retention_ms: int) -> None:
    """Of several hubs, one does it. It rests as long as it works, so that callers have the writer too."""
    if not cluster.leads:
        return
    removed, began = Counter[str](), time.monotonic()
    for noun, count, _ in prune.steps(store, prune.Place(max(now_us() - retention_ms * 1000, 0))):
        removed[noun] += count
        gevent.sleep(min(time.monotonic() - began, 0.1))
        began = time.monotonic()
    if any(removed[noun] for noun in prune.COUNTED):
        log.info("Removed %s, which were older than retention_ms.", prune.told(removed))
