"""A card as an HTTP answer that can be cached (A2A §8.6)."""

import time
from collections import OrderedDict
from datetime import UTC, datetime
from typing import Any

from flask import Response, request
from werkzeug.http import generate_etag

from meshgate.gateway.access.principal import Origin
from meshgate.web.context import json
from meshgate.wire.json import encode

CARD_SECONDS = 60
_REMEMBERED = 4096

# A card also changes with tokens, settings and releases, so its date is when this process first served it.
# By inbound and kind of caller: its ETag, that date, and whether the date is also that of an older card.
_served: OrderedDict[tuple[str, str, bool], tuple[str, int, bool]] = OrderedDict()


def answer(card: dict[str, Any], inbound_id: str, origin: Origin) -> Response:
    # Each hub's signature on the same card is another, so only the signer's key counts.
    signers = [one["protected"] for one in card.get("signatures", ())]
    etag = generate_etag(encode(card | {"signatures": signers}))
    second, shared_date = _date((inbound_id, origin.base_url, not origin.distrust), etag)
    response, date = json(card), datetime.fromtimestamp(second, UTC)
    response.cache_control.max_age = CARD_SECONDS
    response.cache_control.private = not origin.distrust or None  # a stranger's card may ask for more
    response.set_etag(etag, weak=bool(signers))
    if not shared_date:
        response.last_modified = date
    response.make_conditional(request)
    response.last_modified = date
    return response


def _date(key: tuple[str, str, bool], etag: str) -> tuple[int, bool]:
    now = int(time.time())
    before, date, shared_date = _served.pop(key, ("", 0, False))
    if before != etag or shared_date:
        date, shared_date = now, now == date
    _served[key] = etag, date, shared_date
    if len(_served) > _REMEMBERED:
        _served.popitem(last=False)
    return date, shared_date
