"""JSON from strangers, decoded with a bound on its depth and on what it costs to decode."""

import gc
from typing import Any

import msgspec

from meshgate.errors import InvalidRequest, ParseError, TooLarge

MAX_DEPTH = 64
MAX_MARKS = 400_000  # of [ { , and : outside strings, which is about one for each value and each key
MAX_DIGITS = 400

_MARKS_AND_DIGITS = bytes.maketrans(b"[{:123456789", b",,,000000000")

encode = msgspec.json.Encoder().encode


def decode(body: bytes) -> Any:
    try:
        value = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"))
    except RecursionError:
        raise _too_deep() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ParseError(f"The body is not valid JSON: {error}.") from None
    if body.count(b"{") + body.count(b"[") > MAX_DEPTH and too_deep(value):
        raise _too_deep()
    return value


def too_deep(value: Any, limit: int = MAX_DEPTH) -> bool:
    level = [value]
    for _ in range(limit):
        if not (level := gc.get_referents(*level)):  # all that these lists and dicts hold, at the speed of C
            return False
    return not {dict, list}.isdisjoint(map(type, level))


def check_cost(body: bytes) -> None:
    """Refuses JSON that would hold an event loop for long, without decoding it. Long text is cheap."""
    if len(body) <= MAX_MARKS or not _excess(body):
        return
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    most = 2 * MAX_MARKS + 4  # with more quotes than this, the marks between the strings are too many
    if excess := _excess(b"".join(body.split(b'"', most)[::2])):
        raise TooLarge(f"The JSON has {excess}. Send such data as text or as a file.")


def _excess(text: bytes) -> str:
    shape = text.translate(_MARKS_AND_DIGITS)
    if shape.count(b",") > MAX_MARKS:
        return f"more than {MAX_MARKS:,} values and keys"
    return f"a number of more than {MAX_DIGITS} digits" if b"0" * (MAX_DIGITS + 1) in shape else ""


def _too_deep() -> InvalidRequest:
    return InvalidRequest(f"The JSON is nested more than {MAX_DEPTH} levels deep. Flatten it.")
