"""python -m benchmarks.faults [PART...]"""

import importlib
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import click

from benchmarks import machine, report
from benchmarks.faults.trial import Finding, Trial

PARTS = ("kills", "batches", "flows", "disk", "clock", "sockets", "limits", "generated", "soak")
_COUNT = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--storage", type=click.Choice(["sqlite", "json"]), default="sqlite")
@click.option("--seed", default=1)
@click.option("--kills", type=click.IntRange(2), default=200)
@click.option("--sockets", type=_COUNT, default=100, help="How many of each kind that misbehaves.")
@click.option("--soak-seconds", type=_COUNT, default=1200)
@click.option("--examples", type=_COUNT, default=3000, help="Generated inputs for each test.")
def main(parts: tuple[str, ...], **options: Any) -> None:
    """Tries to break a hub, and prints Markdown. With no part, all of them. Exits 1 if a check fails."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    click.echo(f"{machine.describe()}\n\nThe hubs that this starts store in {options['storage']}.")
    held = [_run(name, options) for name in parts or PARTS]
    sys.exit(not all(held))


def _run(name: str, options: dict[str, Any]) -> bool:
    part, began = importlib.import_module(f"benchmarks.faults.{name}"), time.monotonic()
    findings = []
    with tempfile.TemporaryDirectory(prefix="meshgate-faults-") as folder:
        trial = Trial(Path(folder), **options)
        try:
            findings.extend(part.run(trial))  # which keeps those that came before an error
        except Exception as error:
            traceback.print_exc()
            findings.append(Finding("it ran to its end", f"{error!r:.300}", False))
        logs = "".join(log.read_text(errors="replace") for log in trial.folder.glob("*/hub.log"))
    findings.append(Finding("tracebacks in the hub's log", logs.count("Traceback"), "Traceback" not in logs))
    held = all(finding.held for finding in findings)
    if not held:
        click.echo(f"The end of the hub's log:\n{logs[-4000:]}", err=True)
    rows = [(what, figure, "ok" if ok else "**failed**") for what, figure, ok in findings]
    table = report.Table(f"In {time.monotonic() - began:.0f} s:", ("check", "figure", ""), rows)
    click.echo(f"\n{report.section(part.__doc__ or '', [table])}")
    return held


if __name__ == "__main__":
    main()
