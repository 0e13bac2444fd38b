"""What a mesh message carries: text and attachments, packed and unpacked within the budget."""

import binascii
import re
import zlib
from collections.abc import Sequence

from isal import isal_zlib

from meshgate.errors import MessageRejected, PayloadTooLarge
from meshgate.wire.mesh import MAX_ATTACHMENTS, MAX_CONTENT_BYTES, Attachment, Attachments, Payload
from meshgate.wire.text import quoted

GZIP_FROM_BYTES = 32 << 10
_GZIP = 16 + zlib.MAX_WBITS
_UNSAFE_IN_NAME = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]")

Files = list[tuple[str, bytes]]


def pack(text: str, files: Sequence[tuple[str, bytes]] = ()) -> tuple[Payload, Attachments]:
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise MessageRejected(f"The text is not valid Unicode: {error.reason} at {error.start}.") from None
    if files or len(data) > MAX_CONTENT_BYTES:
        _check([name for name, _ in files], len(data) + sum(len(content) for _, content in files))
    _check_text(text)
    payload = Payload("identity", text, len(data)) if len(data) < GZIP_FROM_BYTES else _zipped(data)
    return payload, tuple(Attachment(name, _pack_file(content)) for name, content in files) if files else ()


def unpack(payload: Payload, attachments: Sequence[Attachment]) -> tuple[str, Files]:
    """Checks every rule of the protocol. Nothing is inflated past the size that it claims."""
    if attachments or payload.uncompressed_bytes > MAX_CONTENT_BYTES:
        _check([one.name for one in attachments], size(payload, attachments))
    text = unpack_text(payload)
    _check_text(text)
    return text, [(one.name, _bytes(one.payload, "base64")) for one in attachments] if attachments else []


def unpack_text(payload: Payload) -> str:
    if payload.encoding == "identity" and len(payload.data.encode()) == payload.uncompressed_bytes:
        return payload.data
    try:
        return _bytes(payload, "identity").decode()
    except UnicodeDecodeError:
        raise MessageRejected("The text is not UTF-8.") from None


def size(payload: Payload, attachments: Sequence[Attachment]) -> int:
    total = payload.uncompressed_bytes
    for attachment in attachments:
        total += max(attachment.payload.uncompressed_bytes, 0)
    return total


def well_formed(text: str) -> str:
    """Joins the two halves of each surrogate pair, and puts U+FFFD for a lone one."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def safe_name(name: str) -> str:
    """The nearest thing to `name` that can name an attachment, or a file inside a folder."""
    base = _UNSAFE_IN_NAME.sub("_", re.split(r"[/\\]", name)[-1])
    base = base.encode()[-240:].decode(errors="ignore")  # the end, which has the extension
    return "file" if base in ("", ".", "..") else base


def distinct_names(names: Sequence[str]) -> list[str]:
    """Safe names that differ, even on a file system that ignores case."""
    taken: dict[str, str] = {}
    for place, name in enumerate(map(safe_name, names), 1):
        while name.casefold() in taken:
            name = f"{place}-{name}"
        taken[name.casefold()] = name
    return list(taken.values())


def _check(names: list[str], total: int) -> None:
    if total > MAX_CONTENT_BYTES:
        raise PayloadTooLarge(
            f"The text and attachments come to {total:,} bytes, and a message holds {MAX_CONTENT_BYTES:,}. "
            "Send less, or send a link."
        )
    if len(names) > MAX_ATTACHMENTS:
        raise MessageRejected(f"A message holds {MAX_ATTACHMENTS} attachments, not {len(names)}.")
    for name in names:
        if _UNSAFE_IN_NAME.search(name) or name in (".", "..") or not 1 <= len(name.encode()) <= 255:
            raise MessageRejected(
                f"{quoted(name)} cannot name an attachment: use 1 to 255 bytes, "
                "with no slash or control character."
            )
        if names.count(name) > 1:
            raise MessageRejected(f"Two attachments are named {quoted(name)}. Rename one.")


def _check_text(text: str) -> None:
    if not text or text.isspace():
        raise MessageRejected("The text is blank. A message needs some, even with attachments.")


def _pack_file(content: bytes) -> Payload:
    # A sample tells whether the whole will shrink, and spares photos and archives the slow attempt.
    sample = content[len(content) // 2 :][:GZIP_FROM_BYTES]
    if len(isal_zlib.compress(sample, 1)) < len(sample) * 0.95:
        zipped = _zipped(content)
        if len(zipped.data) * 3 < len(content) * 4:
            return zipped
    return Payload("base64", _base64(content), len(content))


def _zipped(data: bytes) -> Payload:
    """ISA-L is four times as fast as zlib at this, and the hub packs agents' replies on its event loop."""
    return Payload("gzip+base64", _base64(isal_zlib.compress(data, 1, _GZIP)), len(data))


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _bytes(payload: Payload, plain: str) -> bytes:
    claimed = payload.uncompressed_bytes
    if payload.encoding not in (plain, "gzip+base64"):
        raise MessageRejected(f"The encoding must be {plain} or gzip+base64, not {quoted(payload.encoding)}.")
    if not 0 <= claimed <= MAX_CONTENT_BYTES:
        raise MessageRejected(f"uncompressedBytes must be from 0 to {MAX_CONTENT_BYTES}.")
    data = payload.data.encode() if payload.encoding == "identity" else _from_base64(payload.data)
    if payload.encoding == "gzip+base64":
        data = _inflated(data, claimed)
    if len(data) != claimed:
        raise MessageRejected(f"uncompressedBytes says {claimed}, which is not the size of the content.")
    return data


def _from_base64(text: str) -> bytes:
    try:
        data = binascii.a2b_base64(text, strict_mode=True)
        if len(text) == (len(data) + 2) // 3 * 4 and _base64(data[-(len(data) % 3 or 3) :]) == text[-4:]:
            return data
    except ValueError:
        pass
    raise MessageRejected("The data is not canonical base64: use the standard alphabet, with padding.")


def _inflated(data: bytes, claimed: int) -> bytes:
    inflater = zlib.decompressobj(_GZIP)
    try:
        content = inflater.decompress(data, claimed + 1)
    except zlib.error as error:
        raise MessageRejected(f"The data is not gzip: {error}.") from None
    if len(content) <= claimed and (not inflater.eof or inflater.unused_data):
        raise MessageRejected("The data is not one whole gzip stream.")
    return content
