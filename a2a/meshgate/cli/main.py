"""The command table. Each command's module loads only when it is used."""

import sys
from importlib import import_module

import click

from meshgate import __version__
from meshgate.errors import MeshgateError
from meshgate.wire.text import printable

MODULES = {
    "serve": ("serve",),
    "worker": ("worker",),
    "call": ("call",),
    "questions": ("questions", "answer"),
    "mesh.commands": ("hub", "project", "connect", "send", "peers", "history"),
    "operate.gateway": (
        "status",
        "presets",
        "workers",
        "inbound",
        "outbound",
        "tasks",
        "task",
        "sessions",
        "session",
        "callers",
        "caller",
        "metrics",
        "update",
    ),
    "operate.audit": ("audit",),
    "operate.tokens": ("token",),
    "operate.setup": ("export", "apply"),
    "mcp.command": ("mcp",),
    "operate.tools": ("panel", "doctor", "completion"),
    "operate.data": ("backup", "restore", "prune"),
}
_MODULE_OF = {command: module for module, commands in MODULES.items() for command in commands}


class Commands(click.Group):
    """Finds each command by `MODULES`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF:
            return None
        command: click.Command = getattr(import_module(f"meshgate.cli.{_MODULE_OF[cmd_name]}"), cmd_name)
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def meshgate() -> None:
    """One server for a team's AI agents."""


def main() -> None:
    try:
        meshgate(prog_name="meshgate")
    except (MeshgateError, OSError) as error:
        sys.exit(f"meshgate: {printable(str(error))}")
    except UnicodeEncodeError:
        sys.exit("meshgate: Some text is not in this terminal's encoding. Use UTF-8, or set PYTHONUTF8=1.")
