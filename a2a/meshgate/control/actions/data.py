"""Actions on the store as a whole."""

import time
from collections import Counter
from typing import Annotated

from msgspec import Meta

from meshgate.control.actions.base import Action, Answer, Context
from meshgate.storage import prune
from meshgate.wire.text import iso, now_us

ANSWER_SECONDS = 1.0
MAX_AGE_MS = 50 * 365 * 86_400_000


class Prune(Action):
    """Works for about a second. While its answer has `resume`, send it again with that."""

    older_than_ms: Annotated[int, Meta(ge=0, le=MAX_AGE_MS)]
    dry_run: bool = False
    resume: prune.Place | None = None

    def run(self, context: Context) -> Answer:
        store, start = context.core.store, self.resume or prune.Place(now_us() - self.older_than_ms * 1000)
        if self.dry_run:
            return _told("Would remove up to", prune.estimate(store, start.before))
        removed: Counter[str] = Counter()
        if not self.resume:
            context.write(lambda _: None, f"before {iso(start.before)}")
        deadline = time.monotonic() + ANSWER_SECONDS
        for noun, count, place in prune.steps(store, start):
            removed[noun] += count
            if time.monotonic() > deadline:
                return _told("There is more to do. Removed", removed) | {"resume": place}
        return _told("Removed", removed)


def _told(verb: str, counts: Counter[str]) -> Answer:
    told = ", ".join(f"{counts[noun]:,} {noun}" for noun in prune.COUNTED)
    return {"message": f"{verb} {told}.", "counts": {noun: counts[noun] for noun in prune.COUNTED}}
