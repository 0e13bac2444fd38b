"""Pages of a list, and the query that asks for one."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from meshgate.errors import BadRequest

MAX_LIMIT = 200
MAX_OFFSET = 100_000

Query = Mapping[str, str]


class Page(NamedTuple):
    limit: int = 50
    offset: int = 0

    @classmethod
    def of(cls, query: Query, prefix: str) -> Self:
        return cls(
            number(query, f"{prefix}Limit", cls().limit, 1, MAX_LIMIT),
            number(query, f"{prefix}Offset", 0, 0, MAX_OFFSET),
        )

    @property
    def end(self) -> int:
        return self.offset + self.limit

    def next_offset(self, total: int) -> int | None:
        return self.end if self.end < total and self.end <= MAX_OFFSET else None


def text(query: Query, name: str, *, required: bool = False) -> str:
    value = query.get(name, "")
    if "\0" in value or (required and not value):
        raise BadRequest(f"{name}: give plain text, and not blank.", field=name)
    return value


def number(query: Query, name: str, default: int, least: int, most: int) -> int:
    given = query.get(name) or str(default)
    if not (given.isdecimal() and len(given) < 20 and least <= int(given) <= most):
        raise BadRequest(f"{name}: give a whole number from {least} to {most}.", field=name)
    return int(given)
