"""The slow parts of calling an outbound, done in a thread so that the event loop keeps running."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar

import gevent

from meshgate.client.a2a.parsing import parse_here
from meshgate.errors import MeshgateError, RemoteError, TooLarge
from meshgate.wire import json

INLINE_BYTES = 16 << 10  # JSON of this size takes a few milliseconds at worst

T = TypeVar("T")


def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Calls `work` in gevent's thread pool, and waits for it."""

    def outcome() -> T | MeshgateError:
        try:
            return work(*arguments)
        except MeshgateError as error:  # gevent would print it
            return error

    result: T | MeshgateError = gevent.get_hub().threadpool.apply(outcome)
    if isinstance(result, MeshgateError):
        raise result
    return result


@functools.cache
def preload(module: str) -> None:
    """Imports a module, so that an `import` statement for it takes no time."""
    in_thread(importlib.import_module, module)


def parse(body: bytes, read: Callable[[Any], T]) -> T:
    """The hub's `Parser`."""
    return parse_here(body, read) if len(body) <= INLINE_BYTES else in_thread(_parse_long, body, read)


def _parse_long(body: bytes, read: Callable[[Any], T]) -> T:
    """The decoder holds the interpreter even in a thread, so its cost is bounded too."""
    try:
        json.check_cost(body)
    except TooLarge as error:
        raise RemoteError(f"The remote's answer is too large for a hub. {error}", "too_large") from None
    return parse_here(body, read)
