"""`/a2a` lines for a chat front end, read by the command line's own parser."""

import io
import re
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, Self, TextIO

import click

from meshgate.cli.main import MODULES, Commands
from meshgate.cli.mesh.transcript import columns, say
from meshgate.client.hub import Hub
from meshgate.client.mesh.member import Member
from meshgate.errors import MeshgateError
from meshgate.wire.text import printable

_SHARED = ("hub", "project", "history", *MODULES["operate.gateway"])
_QUOTED_OR_APOSTROPHE = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|(?<=\w)'|'[^']*'""")
_ONE_AT_A_TIME = threading.RLock()  # commands print, and a process has one standard output


class Slash:
    """Call it with a line such as `/a2a connect demo --as bob`. It returns text, also for a failure.

    It holds at most one membership, `member`. The keywords are passed to `Hub.join`.
    """

    def __init__(self, hub: Hub | None = None, **join_options: Any) -> None:
        self.hub = hub or Hub()
        self.member: Member | None = None
        self._join_options = join_options
        place = [click.Argument(["project"], required=False), click.Option(["--as", "name"], metavar="NAME")]
        own = [
            click.Command("connect", callback=self._connect, params=place, help="Join a project."),
            click.Command("disconnect", callback=self._disconnect, help="Leave the project."),
            click.Command("status", callback=self._status, help="Show the mesh and the gateway."),
            click.Command("peers", callback=self._peers, help="List who else is in the project."),
            click.Command("help", callback=self._help, help="List the commands."),
        ]
        self._commands = _Lines("/a2a", own)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.member:
            self.member.close()

    def __call__(self, line: str) -> str:
        try:
            words = _words(line)
        except ValueError as error:
            return f"Error: {error}. Put a backslash before a lone quote."
        with _ONE_AT_A_TIME, _captured() as output:
            self._run((words[1:] if words[:1] == ["/a2a"] else words) or ["help"])
        return printable(output.getvalue()).rstrip()

    def connect(self, project: str | None, name: str | None) -> Member:
        """Moves to another project or name. If that is refused, it stays where it was."""
        old = self.member
        if old and not old.ended:
            project, name = project or old.project, name or old.name
            if (project, name) == (old.project, old.name):
                return old
        self.member = self.hub.join(project, name, **self._join_options)
        if old:
            old.close()
        return self.member

    def _run(self, words: list[str]) -> None:
        defaults = {"history": {"project": self.member.project}} if self.member else {}
        try:
            with self._commands.make_context(
                "/a2a", words, obj=self.hub.api, default_map=defaults
            ) as context:
                self._commands.invoke(context)
        except click.ClickException as error:
            error.show()
        except (MeshgateError, OSError) as error:
            say(f"Error: {error}")
        except click.exceptions.Exit:
            pass

    def _connect(self, project: str | None, name: str | None) -> None:
        member = self.connect(project, name)
        say(f"Connected to {member.project} as {member.name}. {company(member)}")

    def _disconnect(self) -> None:
        member, self.member = self.member, None
        if member:
            member.disconnect()
        say(f"Left {member.project}." if member else "Not connected.")

    def _status(self) -> None:
        say(f"Mesh: {self._whereabouts()}")
        context = click.get_current_context()
        try:
            context.invoke(Commands().get_command(context, "status"))  # type: ignore[arg-type]
        except MeshgateError as error:
            say(f"Gateway: {error}")

    def _peers(self) -> None:
        if not (self.member and self.member.connected):
            return say(self._whereabouts())
        status = self.member.status()
        rows = {name: status["activity"][name] for name in status["peers"]}
        return say(columns(rows) or "Nobody else is here.")

    def _help(self) -> None:
        say(click.get_current_context().find_root().get_help())

    def _whereabouts(self) -> str:
        if not (member := self.member):
            return "Not connected. Join with: /a2a connect PROJECT --as NAME"
        if member.connected:
            return f"Connected to {member.project} as {member.name}. {company(member)}"
        return f"{'Dropped from' if member.ended else 'Reconnecting to'} {member.project}. {member.error}"


def _words(line: str) -> list[str]:
    """As a shell splits it, except that an apostrophe after a letter opens no quotation: `Bob's helper`."""
    return shlex.split(_QUOTED_OR_APOSTROPHE.sub(lambda found: r"\'" if found[0] == "'" else found[0], line))


def company(member: Member) -> str:
    return f"Here: {', '.join(member.peers()) or 'nobody else'}."


class _Lines(Commands):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*self.commands, *_SHARED]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        shared = cmd_name in _SHARED and cmd_name not in self.commands
        return super().get_command(ctx, cmd_name) if shared else self.commands.get(cmd_name)


class _Diverted(io.TextIOBase):
    """What this thread writes goes to `output`. Other threads still reach the real stream."""

    def __init__(self, output: TextIO, real: TextIO) -> None:
        self._output, self._real, self._thread = output, real, threading.get_ident()

    def write(self, text: str) -> int:
        return (self._output if threading.get_ident() == self._thread else self._real).write(text)

    def flush(self) -> None:
        if threading.get_ident() != self._thread:
            self._real.flush()


@contextmanager
def _captured() -> Iterator[io.StringIO]:
    output = io.StringIO()
    with redirect_stdout(_Diverted(output, sys.stdout)), redirect_stderr(_Diverted(output, sys.stderr)):
        yield output
