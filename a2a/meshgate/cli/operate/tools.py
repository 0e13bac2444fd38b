"""`meshgate panel`, `doctor` and `completion`."""

import sys
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from meshgate.cli import options
from meshgate.cli.mesh.transcript import say, say_json
from meshgate.cli.operate.control import Control, controlling


@click.command()
@controlling
def panel(control: Control) -> None:
    """Print a link that signs a browser in to the panel. It works for ten minutes."""
    control.show({"url": control.panel_link()}, lambda link: [link["url"]])


@click.command()
@click.option("--inbound", metavar="ID", help="Check only this inbound.")
@click.option(
    "--send", metavar="TEXT", help="Also run a task with this text, on that inbound or the default."
)
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    is_flag=False,
    flag_value="meshgate-report.md",
    metavar="[FILE]",
    help="Write a bug report with no secrets or messages. Default: meshgate-report.md.",
)
@controlling
def doctor(control: Control, inbound: str | None, send: str | None, report: Path | None) -> None:
    """Check each link from hub to agent, and stop at the first that is broken."""
    from meshgate.cli.operate.doctor import Doctor
    from meshgate.cli.operate.report import bug_report

    examiner, findings = Doctor(control, inbound, send), []
    for finding in examiner.findings():
        findings.append(finding)
        if not control.as_json:
            say(str(finding))
    if control.as_json:
        say_json(findings)
    if report:
        report.write_text(bug_report(control.api.home, findings, examiner.snapshot), "utf-8")
        click.echo(f"Wrote {report}. Read it before you share it.", err=True)
    if not findings[-1].ok:
        sys.exit(1)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@options.home
def completion(shell: str, **_: object) -> None:
    """Print the script that completes commands, options and ids in a shell.

    \b
    bash, zsh:  eval "$(meshgate completion bash)"
    fish:       meshgate completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    root = click.get_current_context().find_root().command
    click.echo(kind(root, {}, "meshgate", "_MESHGATE_COMPLETE").source())
