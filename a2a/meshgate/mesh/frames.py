"""Reads what a member sent, turning each bad frame into the error that protocol 3 gives for it."""

import json
import re
from typing import Any

import msgspec

from meshgate.errors import ClaimRejected, InvalidFrame, MessageRejected, ProtocolMismatch, Refused
from meshgate.wire import mesh
from meshgate.wire.content import well_formed
from meshgate.wire.protojson import explain

Item = mesh.ClientFrame | mesh.Error

_ONE = msgspec.json.Decoder(mesh.ClientFrame)
_MANY = msgspec.json.Decoder(list[mesh.ClientFrame])
_BAD = (msgspec.DecodeError, RecursionError)
_REQUEST_ID = re.compile(rb'"requestId"\s{0,20}:\s{0,20}"([ !#-\[\]-~]{0,1000})"')
_MAX_ANSWER_BYTES = 8192  # more than any `delivery_failed` takes


class _Outline(mesh.Shape):
    type: Any = None
    request_id: Any = None
    protocol_version: Any = None


def error(refusal: Refused, request_id: str | None = None) -> mesh.Error:
    return mesh.Error(refusal.code, str(refusal), request_id)


def wrong_version() -> ProtocolMismatch:
    return ProtocolMismatch(f"This hub speaks protocolVersion {mesh.PROTOCOL_VERSION}.")


def read(data: str | bytes, batches: bool) -> list[Item]:
    if isinstance(data, bytes):
        return [error(InvalidFrame("A frame must be JSON text, not binary."))]
    if not batches or not data.lstrip().startswith("["):
        return [_one(data)]
    try:
        frames: list[Any] = _MANY.decode(data)
    except _BAD:
        try:
            frames = _split(data.encode())
        except _BAD:
            return [_one(data)]
        frames = list(map(_one, frames))
    if len(frames) > mesh.MAX_BATCH_FRAMES:
        return [error(InvalidFrame(f"A batch holds at most {mesh.MAX_BATCH_FRAMES} frames."))]
    return frames


def _split(batch: bytes) -> list[bytes]:
    """The frames of a batch, each as it was written, up to one more than a batch may hold."""
    masked, frames, end = _without_surrogates(batch), [], 0
    for raw in msgspec.json.decode(masked, type=list[msgspec.Raw])[: mesh.MAX_BATCH_FRAMES + 1]:
        start = masked.index(raw, end)
        frames.append(batch[start : (end := start + len(raw))])
    return frames


def _without_surrogates(data: bytes) -> bytes:
    """JSON of the same shape and length, without the escapes for half an emoji, which msgspec refuses."""
    return data.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")


def _one(data: str | bytes) -> Item:
    try:
        frame: mesh.ClientFrame = _ONE.decode(data)
    except msgspec.ValidationError as invalid:
        what, field = explain(invalid)
        return _unreadable(data, f"{field or 'The frame'}: {what}.")
    except _BAD as broken:
        return _unreadable(data, f"The frame is not valid JSON: {broken}.", decodes=False)
    return frame


def _unreadable(frame: str | bytes, why: str, decodes: bool = True) -> Item:
    """A sender waits for its `requestId`, so that is looked for even in broken JSON."""
    data = frame.encode() if isinstance(frame, str) else frame
    try:
        outline = msgspec.json.decode(_without_surrogates(data), type=_Outline)
    except _BAD:
        found = _REQUEST_ID.search(data)
        return error(InvalidFrame(why), found[1].decode() if found else None)
    request_id = outline.request_id if isinstance(outline.request_id, str) else None
    if not decodes and _without_surrogates(data) != data:
        why = "The frame has a lone surrogate, such as half an emoji. Cut text between characters."
        if outline.type == "delivery_failed" and (mended := _mended(data)):
            return mended
    if outline.type == "hello":
        return error(
            ClaimRejected(why) if outline.protocol_version == mesh.PROTOCOL_VERSION else wrong_version()
        )
    if outline.type == "message" and request_id is not None:
        return error(MessageRejected(why), request_id)
    return error(InvalidFrame(why), request_id)


def _mended(data: bytes) -> mesh.DeliveryFailed | None:
    """An error's text is cut to fit, and the sender must hear of the failure all the same."""
    if len(data) > _MAX_ANSWER_BYTES:
        return None
    try:
        text = json.dumps(json.loads(data), ensure_ascii=False)
        return msgspec.json.decode(well_formed(text), type=mesh.DeliveryFailed)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
