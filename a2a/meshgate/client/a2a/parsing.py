"""Where a remote agent's JSON is decoded. A hub has its own way, to keep its event loop free."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from meshgate.wire import json

T = TypeVar("T")


class Parser(Protocol):
    """Decodes `body`, and returns what `read` makes of the value."""

    def __call__(self, body: bytes, read: Callable[[Any], T]) -> T: ...


def parse_here(body: bytes, read: Callable[[Any], T]) -> T:
    return read(json.decode(body))
