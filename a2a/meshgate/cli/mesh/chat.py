"""`meshgate connect`: a project as a live chat in the terminal."""

import os
import readline
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from meshgate.cli.mesh.transcript import shown
from meshgate.cli.slash import Slash, company
from meshgate.client.hub import Hub
from meshgate.client.mesh.presence import PresenceChange
from meshgate.client.mesh.received import Received
from meshgate.errors import BadRequest, MeshgateError, NotConnected
from meshgate.wire.mesh import Delivery
from meshgate.wire.text import printable, quoted

_PROMPT = "> "
_SEND_SECONDS = 10.0
_HELP = """\
TEXT           to everyone here; start it with // to send a leading /
@NAME TEXT     to one member, even one who is away; it answers what they asked you last
/attach PATH   adds a file to your next message
/peers, /history, /status, /connect PROJECT, and the rest of /a2a help
/quit          or Ctrl-D"""


class Screen:
    """Prints above the line that is being typed."""

    def __init__(self) -> None:
        self.live = sys.stdin.isatty() and sys.stdout.isatty()
        self._out = sys.stdout
        self._typing = False
        self._lock = threading.Lock()

    def read(self) -> str:
        self._typing = self.live
        try:
            return input(_PROMPT if self.live else "")
        finally:
            self._typing = False

    def show(self, text: str) -> None:
        with self._lock:
            text = printable(text) + "\n"
            if self._typing:
                typed = _PROMPT + readline.get_line_buffer()
                rows = (len(typed) - 1) // shutil.get_terminal_size().columns
                text = "\x1b[A" * rows + "\r\x1b[J" + text + typed
            self._out.write(text)
            self._out.flush()


class Chat:
    """Sends what is typed, and shows what arrives."""

    def __init__(self, hub: Hub, attachments: str | None) -> None:
        self._screen = Screen()
        self._slash = Slash(
            hub,
            on_message=self._on_message,
            on_presence=self._on_presence,
            on_delivery=self._on_delivery,
            attachments_dir=attachments,
        )
        self._ready = threading.Event()
        self._away = False
        self._unanswered: dict[str, str] = {}  # name: the ref of what they asked last
        self._files: list[Path] = []
        self._failure: MeshgateError | None = None

    def run(self, project: str, name: str | None) -> None:
        with self._slash, suppress(EOFError, KeyboardInterrupt):
            member = self._slash.connect(project, name)
            self._screen.show(f"You are {member.name} in {member.project}. {company(member)} Try /help.")
            self._ready.set()
            while (line := self._screen.read().strip()) not in ("/quit", "/exit"):
                self._try(line)
        if self._failure:
            raise self._failure

    def _try(self, line: str) -> None:
        try:
            if line.startswith("/") and not line.startswith("//"):
                self._command(line)
            elif line:
                self._send(line.removeprefix("/"))
        except MeshgateError as error:
            if not self._screen.live:
                raise
            self._screen.show(f"! {error}")

    def _command(self, line: str) -> None:
        verb, _, rest = line.partition(" ")
        if verb == "/help":
            self._screen.show(_HELP)
        elif verb == "/attach":
            path = os.path.expanduser(rest.strip())
            if not os.path.isfile(path):
                raise BadRequest(f"{quoted(path, 200)} is not a file.")
            self._files.append(Path(path))
            self._screen.show(f"* {self._files[-1].name} goes with your next message.")
        else:
            self._screen.show(self._slash(line if verb == "/a2a" else line[1:]))

    def _send(self, line: str) -> None:
        if not (member := self._slash.member):
            raise NotConnected("Not connected. Join with: /connect PROJECT")
        files, self._files = self._files, []
        if line.startswith("@"):
            to, _, text = line[1:].partition(" ")
            to = to.rstrip(":,")
            asked = self._unanswered.pop(f"{member.project}/{to}", None)
            member.send(to, text.strip(), files=files, reply_to=asked, queue=True, timeout=_SEND_SECONDS)
        elif not member.broadcast(line, files=files, timeout=_SEND_SECONDS).recipients:
            self._screen.show("* Nobody else is here. It is in the history.")

    def _on_message(self, message: Received) -> None:
        self._ready.wait()
        if message.to and (message.is_question or not message.auto):
            self._unanswered[f"{message.project}/{message.sender}"] = message.ref
        self._screen.show(shown(message.wire, message.files))

    def _on_delivery(self, outcome: Delivery) -> None:
        if outcome.status == "queued":
            self._screen.show(f"* {outcome.to} is away. It waits in their mailbox.")
        elif outcome.status != "delivered":
            why = quoted(outcome.error, 300) if outcome.error else outcome.status
            self._screen.show(f"! {outcome.to} did not take a message: {why}")

    def _on_presence(self, change: PresenceChange) -> None:
        self._ready.wait()
        member = self._slash.member
        if not member or change.name != member.name:
            self._screen.show(f"* {change.name} {'joined' if change.present else 'left'}.")
        elif member.ended and not isinstance(member.error, NotConnected | None):
            self._failure = member.error
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)  # out of `input`
        elif self._away == member.connected:
            self._away = not self._away
            self._screen.show(
                f"! {change.reason} Reconnecting." if self._away else f"* Back. {company(member)}"
            )
