"""Actions on the store as a whole."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

from meshgate.control.actions.base import Action, Answer, Context
from meshgate.errors import BadRequest
from meshgate.storage.upkeep import prune
from meshgate.wire.text import iso, now_us

ANSWER_SECONDS = 1.0
MAX_AGE_MS = 50 * 365 * 86_400_000


class Prune(Action):
    """Deletes what is finished and old. Give `olderThanMs`, or the `before` that a dry run answered with.

    It works for about a second. While its answer has `resume`, send it again with that.
    """

    older_than_ms: Annotated[int, Meta(ge=0, le=MAX_AGE_MS)] | None = None
    before: prune.Place | None = None
    dry_run: bool = False
    resume: prune.Place | None = None

    def run(self, context: Context) -> Answer:
        store, start = context.core.store, self.resume or self.before or self._by_age()
        if self.dry_run:
            counted = prune.dry_run(store, start.before)
            return _told("Would remove", counted.left) | {"before": counted}
        removed: Counter[str] = Counter()
        if not self.resume:
            context.write(lambda _: None, f"before {iso(start.before)}")
        deadline = time.monotonic() + ANSWER_SECONDS
        for noun, count, place in prune.steps(store, start):
            removed[noun] += count
            if time.monotonic() > deadline:
                return _told("There is more to do. Removed", removed) | {"resume": place}
        return _told("Removed", removed)

    def _by_age(self) -> prune.Place:
        if self.older_than_ms is None:
            raise BadRequest("olderThanMs: is required, unless you give `before`.", field="olderThanMs")
        return prune.Place(now_us() - self.older_than_ms * 1000)


def _told(verb: str, counts: Mapping[str, int]) -> Answer:
    counted = {noun: counts[noun] for noun in prune.COUNTED}
    return {"message": f"{verb} {prune.told(counted)}.", "counts": counted}
