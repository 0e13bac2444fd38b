"""Packs streamed text. Chunks in a row share one event row, which reads as a single larger chunk.

Their events differ in nothing but their text, so the row keeps the rest once, and each text's length.
"""

from itertools import accumulate, pairwise

from msgspec import Raw
from msgspec.structs import replace

from meshgate.storage.rows import Event

MAX_BYTES = 4096  # a row is written again with each chunk that joins it
_TEXT_BEGINS = b',"parts":[{"text":"'
_TEXT_ENDS = b'"}],"name":'
_APPENDS = b',"append":true}}'


def joined(row: Event, event: Event) -> Event | None:
    """The row with the next event added, if that is more text for the same artifact and there is room."""
    if row.size > MAX_BYTES or event.size > MAX_BYTES or row.seq + row.count != event.seq:
        return None
    ours, theirs = _split(row), _split(event)
    if not ours or not theirs or (ours[0], ours[2]) != (theirs[0], theirs[2]):
        return None
    body = b"".join((ours[0], ours[1], theirs[1], ours[2]))
    lengths = f"{row.lengths or len(ours[1])} {len(theirs[1])}"
    return Event(row.task, row.seq, row.at, row.kind, len(body), Raw(body), row.count + 1, lengths)


def unpacked(row: Event) -> list[Event]:
    """Its events, just as they were sent."""
    if row.count == 1 or not (pieces := _split(row)):
        return [row]
    before, text, after = pieces
    ends = accumulate(map(int, row.lengths.split()), initial=0)
    bodies = (before + text[start:end] + after for start, end in pairwise(ends))
    single = replace(row, count=1, lengths="")
    return [
        replace(single, seq=seq, size=len(body), body=Raw(body)) for seq, body in enumerate(bodies, row.seq)
    ]


def _split(event: Event) -> tuple[bytes, bytes, bytes] | None:
    """What is before the text of a plain appended chunk, the text, and what follows.

    Within a JSON string a quotation mark is escaped, so no text can pass for these markers.
    """
    body = bytes(event.body)
    start, end = body.find(b',"parts":'), body.rfind(_TEXT_ENDS)
    if event.kind != "artifact" or not body.endswith(_APPENDS) or not body.startswith(_TEXT_BEGINS, start):
        return None
    start += len(_TEXT_BEGINS)
    text = body[start:end]
    one_string = end >= start and (
        event.count > 1 or b'"' not in text.replace(b"\\\\", b"").replace(b'\\"', b"")
    )
    return (body[:start], text, body[end:]) if one_string else None
