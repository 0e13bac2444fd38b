"""The tutorial, followed from top to bottom."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.hubs import MESHGATE, ROOT, RunningHub, until

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)


class Reader:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.hub = folder, stack, None

    def save(self, source):
        with (self.folder / "shop.py").open("a") as file:
            file.write(source + "\n\n")

    def serve(self, line):
        if self.hub:
            assert self.hub.stop(signal.SIGINT) == 0
        self.hub = self.stack.enter_context(
            RunningHub(self.folder, command=[*MESHGATE, *shlex.split(line)[1:]])
        )

    def type(self, command, shown):
        """A person is slower than a reload or a task, so a command that shows something is repeated."""
        env = self.hub.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        if command.endswith("&"):
            process = subprocess.Popen(
                command[:-1], shell=True, cwd=self.folder, env=env, start_new_session=True
            )
            self.stack.callback(process.wait)
            self.stack.callback(_end, process)
            return
        expected = re.compile(".*".join(re.escape(piece.strip()) for piece in shown.split("...")), re.DOTALL)
        said = []

        def shows_it():
            done = subprocess.run(
                command, shell=True, cwd=self.folder, env=env, capture_output=True, text=True
            )
            said.append(done.stdout + done.stderr)
            assert shown or done.returncode == 0, said
            return not shown or any(expected.fullmatch(text.strip()) for text in (done.stdout, done.stderr))

        try:
            until(shows_it, 40)
        except AssertionError:
            raise AssertionError(f"{command} said {said[-1]!r}, not {shown!r}") from None


def _end(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def test_each_step_shows_what_the_page_says(tmp_path):
    with contextlib.ExitStack() as stack:
        reader = Reader(tmp_path, stack)
        for language, block in BLOCKS:
            if language == "python":
                reader.save(block)
            elif language == "sh":
                reader.serve(block)
            else:
                for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
                    reader.type(command, shown)
    assert (tmp_path / "receipt.txt").read_text().strip() == "Charged 4000."
