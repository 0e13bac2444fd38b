"""`command_agent`: any program as an agent."""

import codecs
import os
import selectors
import shutil
import signal
import subprocess
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Unpack

from meshgate import janitor
from meshgate.agents.definition import Options, agent, name_from
from meshgate.agents.turn import Turn, as_text
from meshgate.errors import Failed, SetupError
from meshgate.wire.text import quoted

# A hub's tokens may be under any name, so a program gets only names that are known to hold none.
INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LANGUAGE"),
    *("VIRTUAL_ENV", "PYTHONPATH", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)
INHERITED_PREFIXES = ("LC_", "XDG_")

_GRACE_SECONDS = 1.0  # from SIGTERM to SIGKILL
_LOOK_SECONDS = 0.05
_PIECE_BYTES = 64 << 10
_STDERR_BYTES = 8 << 10

Process = subprocess.Popen[bytes]


class StandardError(Exception):
    """The end of what a program wrote there, for the operator."""


def command_agent(
    command: Sequence[str | os.PathLike[str]],
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    **options: Unpack[Options],
) -> Callable[[Turn], Iterator[str]]:
    """Runs `command` for each turn, with the message on its standard input, and streams its output.

    No shell is involved. Of the worker's environment it gets only such names as PATH and HOME: give it
    others in `env`. The other options are those of `@agent`; the name defaults to the program's.
    """
    folder = os.path.abspath(cwd or ".")
    arguments = _checked(command, folder, env or {})
    program = os.path.basename(arguments[0])

    def run_command(turn: Turn) -> Generator[str, None, str | None]:
        spoke, errors = False, bytearray()
        with _started(arguments, folder, _environment(turn) | dict(env or {})) as process:
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            for piece in _exchange(process, as_text(turn.text, turn.data).encode(), errors):
                spoke |= bool(piece)
                yield decoder.decode(piece)
            yield decoder.decode(b"", final=True)
        if status := process.returncode:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise Failed(f"{program} {how}.") from StandardError(errors.decode(errors="replace"))
        return None if spoke or turn.on_mesh else ""

    defaults: Options = {"name": name_from(program), "description": f"Runs {program} on the message."}
    return agent(run_command, **(defaults | options))


def _checked(command: Sequence[str | os.PathLike[str]], folder: str, env: Mapping[str, str]) -> list[str]:
    if not (
        isinstance(command, list | tuple)
        and command
        and all(isinstance(one, str | os.PathLike) for one in command)
    ):
        raise SetupError('command_agent takes a list of strings, such as ["wc", "-w"]. No shell splits it.')
    if not all(isinstance(text, str) for pair in env.items() for text in pair):
        raise SetupError("In command_agent, env maps names to strings.")
    if not os.path.isdir(folder):
        raise SetupError(f"In command_agent, cwd must be a folder, and {quoted(folder, 200)} is not.")
    arguments = [os.fspath(one) for one in command]
    program = os.path.join(folder, arguments[0]) if "/" in arguments[0] else arguments[0]
    if not shutil.which(program, path=env.get("PATH")):
        raise SetupError(
            f"There is no program {quoted(program, 200)} to run. Install it, or give its full path."
        )
    return arguments


def _environment(turn: Turn) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in INHERITED or name.startswith(INHERITED_PREFIXES)
    }
    return inherited | {
        "PYTHONUNBUFFERED": "1",
        "AGENT_TASK_ID": turn.task_id,
        "AGENT_CONTEXT_ID": turn.context_id,
        "AGENT_SESSION_ID": turn.session_id,
        "AGENT_SKILL": turn.skill,
        "AGENT_SENDER": turn.sender,
        "AGENT_FILES": "\n".join(str(file.path) for file in turn.files if file.path),
    }


@contextmanager
def _started(arguments: list[str], folder: str, env: dict[str, str]) -> Iterator[Process]:
    """At the end, nothing is left of its process group; nor if the worker dies first."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        arguments, 0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=env, start_new_session=True
    ) as process:
        try:
            janitor.watch(process.pid)
            yield process
        finally:
            _signal_group(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            _signal_group(process.pid, signal.SIGKILL)
            janitor.forget(process.pid)


def _signal_group(group: int, how: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, how)


def _exchange(process: Process, message: bytes, errors: bytearray) -> Iterator[bytes]:
    """Feeds it and yields its output until it exits. While it waits it yields empties, to be stopped at."""
    assert process.stdin and process.stdout and process.stderr
    unsent = memoryview(message)
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        pipes.register(process.stdout, selectors.EVENT_READ)
        pipes.register(process.stderr, selectors.EVENT_READ)
        while pipes.get_map():
            exited = process.poll() is not None
            ready = pipes.select(_LOOK_SECONDS)
            if exited and not ready:
                break  # a child of the program holds the pipes open
            output = b""
            for key, _ in ready:
                if key.fileobj is process.stdin:
                    if not (unsent := _feed(key.fd, unsent)):
                        pipes.unregister(key.fd)
                        process.stdin.close()
                elif not (piece := os.read(key.fd, _PIECE_BYTES)):
                    pipes.unregister(key.fd)
                elif key.fileobj is process.stdout:
                    output = piece
                else:
                    errors[:] = (errors + piece)[-_STDERR_BYTES:]
            yield output
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_LOOK_SECONDS)
        yield b""


def _feed(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent[:_PIECE_BYTES]) :]
    except BrokenPipeError:  # it does not care to read the rest
        return unsent[:0]
