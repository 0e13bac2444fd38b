"""python -m benchmarks [SUITE...]"""

import importlib
import resource
import signal
import tempfile
from pathlib import Path

import click
import msgspec

from benchmarks import machine, report
from benchmarks.answers import WrongAnswer
from benchmarks.rounds import CONTENDERS, Plan

DEFAULT = (
    *("send", "stream", "mesh", "client", "cluster", "queue", "ways", "grpc", "identity"),
    *("durable", "files", "scale", "panel", "migration"),
)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice([*DEFAULT, "matrix"]))
@click.option("--quick", is_flag=True, help="Small counts and one short round. The figures mean little.")
@click.option("--only", multiple=True, type=click.Choice(CONTENDERS), help="Run this contender; repeatable.")
@click.option("--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Save each round.")
def main(suites: tuple[str, ...], quick: bool, only: tuple[str, ...], json_file: Path | None) -> None:
    """Measures meshgate and its peers, and prints Markdown. With no suite, all but matrix.

    Stores are made under TMPDIR, which should be on a real disk.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    saved: dict[str, object] = {"machine": machine.describe(), "quick": quick}
    click.echo(f"{saved['machine']}\n\n{report.LEGEND}{' This was a quick run.' if quick else ''}")
    for name in suites or DEFAULT:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        with tempfile.TemporaryDirectory(prefix="meshgate-bench-") as folder:
            try:
                saved[name] = results = list(suite.run(Plan(Path(folder), quick, only)))
            except WrongAnswer as error:
                raise click.ClickException(f"The {name} suite got a wrong answer: {error}") from None
        click.echo(f"\n{report.section(suite.__doc__ or '', results)}")
        if json_file:
            json_file.write_bytes(msgspec.json.format(msgspec.json.encode(saved)))


if __name__ == "__main__":
    main()
