"""The files of a typed call, kept while its task waits for the answer to a question.

Small ones are in `turn.state` itself. Larger ones are uploaded to the hub, and the state has their URLs.
"""

from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from meshgate.client.files import File
from meshgate.errors import Rejected
from meshgate.wire.a2a import Part
from meshgate.wire.text import quoted
from meshgate.wire.worker import MAX_STATE_BYTES

if TYPE_CHECKING:
    from meshgate.agents.turn import Turn

INLINE_BYTES = MAX_STATE_BYTES // 4  # of all of them together; the rest of the state is the function's

_KEY = "meshgate.files"
_UPLOADED = {"meshgate.uploaded": True}  # the metadata of a part whose file `keep` has uploaded


def keep(by_parameter: dict[str, list[Part]], turn: "Turn") -> None:
    """It keeps them as they were sent, whatever the function has done to its copies."""
    run, room = turn._run, INLINE_BYTES
    kept: dict[str, list[Part]] = {}
    for name, parts in by_parameter.items():
        for part in parts:
            if part.raw is not None and len(part.raw) > room:
                url = run.host.transfers.upload(run, File("kept", part.raw))
                part = replace(part, raw=None, url=url, metadata=_UPLOADED)
            room -= len(part.raw or b"")
            kept.setdefault(name, []).append(part)
    if kept:
        turn.state[_KEY] = msgspec.to_builtins(kept)


def of(turn: "Turn") -> dict[str, list[Part]]:
    """Those that an earlier turn has kept, by parameter."""
    return msgspec.convert(turn.state.get(_KEY, {}), dict[str, list[Part]])


def opened(parts: list[Part], turn: "Turn") -> list[File]:
    """On disk until the turn ends, as the files of a message are."""
    from meshgate.agents.files import local_files  # which imports the runtime, and so this module

    files = local_files(parts, turn._run)
    for part, file in zip(parts, files, strict=True):
        if file.url and part.metadata == _UPLOADED:
            raise Rejected(
                f"The file {quoted(file.name)} was kept for a day, and the answer came later. "
                "Begin a new task with it."
            )
    return files
