"""Request bodies, with a bound on their size. The server bounds how long a slow peer is waited for."""

import errno
from collections.abc import Iterable, Iterator
from typing import Any

from meshgate.errors import BadRequest, NotJson, Refused, TooLarge
from meshgate.web.origins import Environ
from meshgate.wire import json

PIECE_BYTES = 256 << 10


def check_size(environ: Environ, limit: int) -> None:
    if _length(environ) > limit:
        raise _too_large(limit)


def has_body(environ: Environ) -> bool:
    return bool(_length(environ)) or "HTTP_TRANSFER_ENCODING" in environ


def read_json(environ: Environ, limit: int) -> Any:
    """A body that is not labelled JSON is refused unread, which also keeps web pages from posting to us."""
    media_type = environ.get("CONTENT_TYPE", "")
    if media_type != "application/json":
        media_type = media_type.partition(";")[0].strip().lower()
        if media_type not in ("application/json", "application/a2a+json"):
            raise NotJson("Send the body as JSON, with `Content-Type: application/json`.")
    body = read(environ, limit)
    json.check_cost(body)
    return json.decode(body)


def read(environ: Environ, limit: int) -> bytes:
    return b"".join(pieces(environ, limit))


def pieces(environ: Environ, limit: int) -> Iterator[bytes]:
    """The body as it arrives. Raises `TooLarge` past the limit, and `BadRequest` if it breaks off."""
    expected, size = _length(environ), 0
    if expected > limit:
        raise _too_large(limit)
    while True:
        try:
            piece = environ["wsgi.input"].read(PIECE_BYTES)
        except OSError:
            raise _broke_off() from None
        size += len(piece)
        if size > limit:
            raise _too_large(limit)
        if len(piece) < PIECE_BYTES:
            break
        yield piece
    if size < expected:
        raise _broke_off()
    yield piece


def cut_off() -> OSError:
    """Raised while a response is written, this has the server close the connection without a word."""
    return ConnectionResetError(errno.ECONNRESET, "the response was cut off")


def _length(environ: Environ) -> int:
    return int(environ.get("CONTENT_LENGTH") or 0)


def _broke_off() -> BadRequest:
    return BadRequest("The body broke off, or came too slowly.")


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is over the limit of {limit:,} bytes. Send less, or send a link to the file.")


def whole_or_cut_off(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """For a download whose file may be removed meanwhile: one that ended cleanly would pass for whole."""
    try:
        yield from pieces
    except Refused:
        raise cut_off() from None
