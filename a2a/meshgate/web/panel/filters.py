"""Values as the panel's templates write them."""

import math
from collections.abc import Sized
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import msgspec
from flask import request
from jinja2 import pass_context
from markupsafe import Markup

from meshgate.web.panel import wording
from meshgate.web.panel.language import LANGUAGES, gettext, language, ngettext
from meshgate.wire import states
from meshgate.wire.json import encode
from meshgate.wire.text import printable

_SPANS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000))


def shown(value: Any) -> Any:
    """Every value passes here, so that nobody's text can turn the text around it."""
    if not isinstance(value, str):
        return value
    return Markup(printable(str(value))) if isinstance(value, Markup) else printable(value)


def first_of(items: Any, limit: int) -> Any:
    """Of a text or a list. A page that cuts one says so, with `left_out` and a link that adds `whole`."""
    return items if request.args.get("whole") else items[:limit]


def left_out(items: Sized, limit: int) -> int:
    return 0 if request.args.get("whole") else max(len(items) - limit, 0)


def url(page: str, /, **query: Any) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, safe=":,")
    return f"{page}?{given}" if given else page


def here(**changes: Any) -> str:
    """This page's URL, with its query changed."""
    return url(request.path.rpartition("/")[2], **request.args.to_dict() | changes)


def pretty(value: Any) -> str:
    return msgspec.json.format(encode(value)).decode()


def span(milliseconds: float) -> str:
    for unit, size in _SPANS:
        if milliseconds >= size:
            count = milliseconds / size
            return f"{count:.2g} {wording.word(unit)}" if count < 10 else f"{count:.0f} {wording.word(unit)}"
    return f"{milliseconds:.0f} {wording.word('ms')}"


def since(later: str, earlier: str) -> str:
    return span((datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds() * 1000)


def ago(moment: str) -> str:
    milliseconds = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds() * 1000
    for unit, size in _SPANS:
        if abs(milliseconds) >= max(size, 5000):
            length = f"{abs(milliseconds) // size:.0f} {wording.word(unit)}"
            return (
                gettext("%(span)s ago", span=length)
                if milliseconds > 0
                else gettext("in %(span)s", span=length)
            )
    return gettext("now")


def around(place: int, count: int) -> tuple[float, float]:
    """A point of the unit circle, for one of several that stand evenly round it."""
    angle = math.tau * (place + 0.5 * (count % 2 == 0)) / count
    return round(math.sin(angle), 3), round(-math.cos(angle), 3)


FILTERS: dict[str, Any] = {
    "ago": ago,
    "around": around,
    "ended": states.TERMINAL.__contains__,
    "first_of": first_of,
    "grouped": "{:,}".format,
    "left_out": left_out,
    "plain": states.plain,
    "pretty": pretty,
    "pruned": wording.pruned,
    "since": since,
    "span": span,
    "status": wording.status,
    "translated": wording.translated,
    "word": pass_context(lambda _, name: wording.word(name)),  # or Jinja would translate a constant only once
}
GLOBALS: dict[str, Any] = {
    "_": gettext,
    "here": here,
    "language": language,
    "languages": LANGUAGES,
    "ngettext": ngettext,
    "url": url,
}
