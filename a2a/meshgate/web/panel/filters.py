"""Values as the panel's templates write them."""

import math
from datetime import UTC, datetime
from typing import Any

import msgspec
from markupsafe import Markup

from meshgate.wire import states
from meshgate.wire.json import encode
from meshgate.wire.text import iso, printable

MAX_STRING = 20_000
MAX_JSON = 200_000

_SPANS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000))


def shown(value: Any) -> Any:
    """Every value passes here, so that nobody's text can turn the text around it."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def clipped(text: str, limit: int = MAX_STRING) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit:,} more characters)"


def pretty(value: Any) -> str:
    return clipped(msgspec.json.format(encode(_shortened(msgspec.to_builtins(value)))).decode(), MAX_JSON)


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    return clipped(value) if isinstance(value, str) else value


def span(milliseconds: float) -> str:
    for unit, size in _SPANS:
        if milliseconds >= size:
            count = milliseconds / size
            return f"{count:.2g} {unit}" if count < 10 else f"{count:.0f} {unit}"
    return f"{milliseconds:.0f} ms"


def since(later: str, earlier: str) -> str:
    return span((datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds() * 1000)


def ago(moment: str) -> str:
    milliseconds = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds() * 1000
    return next(
        (
            f"{milliseconds // size:.0f} {unit} ago"
            for unit, size in _SPANS
            if milliseconds >= max(size, 5000)
        ),
        "now",
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def around(place: int, count: int) -> tuple[float, float]:
    """A point of the unit circle, for one of several that stand evenly round it."""
    angle = math.tau * (place + 0.5 * (count % 2 == 0)) / count
    return round(math.sin(angle), 3), round(-math.cos(angle), 3)


FILTERS: dict[str, Any] = {
    "ago": ago,
    "around": around,
    "clipped": clipped,
    "counted": counted,
    "ended": states.TERMINAL.__contains__,
    "grouped": "{:,}".format,
    "iso": lambda milliseconds: iso(milliseconds * 1000),
    "plain": states.plain,
    "pretty": pretty,
    "since": since,
    "span": span,
}
