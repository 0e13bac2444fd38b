"""Contenders take turns, so that a machine that slows down slows all of them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import TypeVar

import click

from benchmarks.report import Comparison, Goal, Sample

T = TypeVar("T")

US = "meshgate"
CONTENDERS = (
    US,
    "sdk-memory",
    "sdk-sqlite",
    "sdk-postgres",
    "sdk-cluster",
    "js-memory",
    "sdk-client",
    "mcp-sdk",
    "mcp-sdk-tuned",
    "dbos",
    "jetstream",
    "redis",
)


@dataclass(frozen=True)
class Plan:
    folder: Path
    quick: bool = False
    only: Sequence[str] = ()

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def chosen(self, *names: str) -> list[str]:
        return [name for name in names if name in self.only or not self.only]

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.folder))

    def compare(
        self,
        title: str,
        unit: str,
        contenders: Mapping[str, T],
        measure: Callable[[T], Sample],
        goals: Mapping[str, Goal] | None = None,
        *,
        rounds: int = 5,
        subject: str = US,
    ) -> Comparison:
        """Each round begins with another contender. One that was cut off does not run again."""
        click.echo(f"{title} ...", err=True)
        samples: dict[str, list[Sample]] = {name: [] for name in contenders}
        order = list(contenders)
        for _ in range(self.size(rounds, 1)):
            for name in order:
                if not any(sample.cut_off for sample in samples[name]):
                    samples[name].append(measure(contenders[name]))
            order = order[1:] + order[:1]
        return Comparison(title, unit, subject, samples, dict(goals or {}))


def repeat(call: Callable[[], object], seconds: float, at_least: int = 1) -> list[float]:
    """How long each call took, made one after another."""
    took: list[float] = []
    end = time.monotonic() + seconds
    while (began := time.monotonic()) < end or len(took) < at_least:
        call()
        took.append(time.monotonic() - began)
    return took
