"""Reads a set-up file, and finds the line that a fault is on."""

import re
import tomllib
from bisect import bisect_left
from contextlib import suppress
from typing import Any

import msgspec

from meshgate.control.setup.entries import KINDS, Setup, SetupEntry
from meshgate.errors import BadRequest
from meshgate.wire.protojson import explain
from meshgate.wire.text import did_you_mean, quoted

_LONGEST_VALUE = 200  # lines; past that, a fault is put at the nearest line that can be told


class WrongEntry(BadRequest):
    """A fault in a file that is valid TOML. `place` leads to it: a kind, an entry's number, a key."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


def read(text: str) -> Setup:
    if not text.strip():
        raise BadRequest("The file is empty, as a failed `meshgate export` leaves it.")
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        where = re.fullmatch(r"(.*) \(at line (\d+), column \d+\)", str(error), re.DOTALL)
        why, line = (where[1], where[2]) if where else (str(error), text.rstrip().count("\n") + 1)
        raise BadRequest(f"Line {line} is not valid TOML: {why}.") from None
    setup: Setup = {kind: [] for kind in KINDS}
    for kind, entries in _folded(tables).items():
        if kind not in KINDS:
            hint = did_you_mean(kind, KINDS) or f" The kinds are {', '.join(KINDS)}."
            raise WrongEntry(f"{quoted(kind)} is not a kind of entry.{hint}", kind)
        if not isinstance(entries, list) or not all(isinstance(one, dict) for one in entries):
            raise WrongEntry(f"Begin each entry with [[{kind}]], in double brackets.", kind)
        seen = set()
        for number, fields in enumerate(entries):
            setup[kind].append(entry := _entry(fields, kind, number))
            if entry.key in seen:
                raise WrongEntry(f"{entry.key!r} is among the {kind} twice. Keep one.", kind, number)
            seen.add(entry.key)
    return setup


def line_of(text: str, place: tuple[str | int, ...]) -> int:
    """`tomllib` keeps no positions, so this finds the shortest start of the file that has the place in it."""
    lines = text.split("\n")

    def has(count: int, steps: tuple[str | int, ...]) -> bool:
        for end in range(count, min(count + _LONGEST_VALUE, len(lines)) + 1):  # a value may span lines
            with suppress(tomllib.TOMLDecodeError):
                return _holds(tomllib.loads("\n".join([*lines[:end], ""])), steps)
        return True

    steps = place if has(len(lines), place) else place[:-1]  # a key that is missing is put at its entry
    return bisect_left(range(len(lines)), True, lo=1, key=lambda count: has(count, steps))


def _entry(written: dict[str, Any], kind: str, number: int) -> SetupEntry:
    fields, known = _folded(written, kind, number), KINDS[kind].__struct_encode_fields__
    for key in fields:
        if key not in known:
            hint = did_you_mean(key, known) or f" The keys are {', '.join(known)}."
            if key in ("token", "secret", "client_secret"):
                hint = " No secret belongs in this file."
            raise WrongEntry(f"An entry of [[{kind}]] has no key {quoted(key)}.{hint}", kind, number, key)
    try:
        return msgspec.convert(fields, KINDS[kind])
    except msgspec.ValidationError as error:
        what, path = explain(error)
        key = re.split(r"[.\[]", path)[0]
        if "regex" in what:
            what = (
                "use up to 64 of A-Z a-z 0-9 . _ -"
                if key == known[0]
                else "must be plain text, and not blank"
            )
        raise WrongEntry(f"{path}: {what.replace(' | null', '')}.", kind, number, key) from None


def _folded(table: dict[str, Any], *place: str | int) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for written, value in table.items():
        if (key := _fold(written)) in folded:
            raise WrongEntry(f"{quoted(key)} is written in two ways. Use one.", *place, key)
        folded[key] = value
    return folded


def _fold(key: str) -> str:
    return key.lower().replace("-", "_")


def _holds(value: Any, steps: tuple[str | int, ...]) -> bool:
    for step in steps:
        inside: dict[Any, Any] = (
            dict(enumerate(value)) if isinstance(step, int) else {_fold(key): value[key] for key in value}
        )
        if step not in inside:
            return False
        value = inside[step]
    return True
