"""Lengths of time, as options take them."""

import re

import click

_UNITS_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 7 * 86_400_000}


def in_ms(_context: click.Context, _option: click.Parameter, given: str | None) -> int | None:
    """An option's callback, which reads such as 90m or 30d."""
    if given is None:
        return None
    found = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) *([smhdw])", given.strip().lower())
    if not found:
        raise click.BadParameter("write a number and a unit, such as 90m, 12h, 30d or 4w.")
    return round(float(found[1]) * _UNITS_MS[found[2]])
