"""Where this copy was installed from, and which releases are there. Nothing here changes anything."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from meshgate.errors import MeshgateError

ASK_SECONDS = 10

_PIP = f"{shlex.quote(sys.executable)} -m pip install"


class NoAnswer(MeshgateError):
    pass


class Origin(NamedTuple):
    name: str
    releases: Callable[[], list[str]]
    upgrade: Callable[[str], str]  # the command, for a release


def origin() -> Origin:
    """By the record that installers leave (PEP 610).

    An editable checkout also has a `meshgate.egg-info`, with no record, which may be found first.
    No package index is ever asked: whatever one has under this name is somebody else's.
    """
    records = (one.read_text("direct_url.json") for one in metadata.distributions(name="meshgate"))
    record = json.loads(next(filter(None, records), "{}"))
    if not record:
        raise NoAnswer("This copy has no record of where it came from. Install it from its git repository.")
    url: str = record["url"]
    if record.get("vcs_info", {}).get("vcs") == "git":
        return Origin(url, lambda: _tags(url), lambda tag: f"{_PIP} {shlex.quote(f'git+{url}@{tag}')}")
    if "dir_info" not in record:
        raise NoAnswer(f"This copy was installed from {url}, which has no list of releases.")
    return _checkout(unquote(urlsplit(url).path), record["dir_info"].get("editable", False))


def _checkout(folder: str, editable: bool) -> Origin:
    if not _git("-C", folder, "remote"):
        raise NoAnswer(f"This copy was installed from {folder}, which has no git remote to ask.")
    git, install = f"git -C {shlex.quote(folder)}", f"{_PIP} {'-e ' * editable}{shlex.quote(folder)}"
    return Origin(
        _bare(_git("-C", folder, "ls-remote", "--get-url")),
        lambda: _tags(folder=folder),
        lambda tag: f"{git} fetch --tags && {git} checkout {tag} && {install}",
    )


def _tags(*remote: str, folder: str = ".") -> list[str]:
    listed = _git("-C", folder, "ls-remote", "--tags", "--refs", "--", *remote)
    return re.findall(r"\trefs/tags/(\S+)", listed)


def _git(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=ASK_SECONDS,
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            start_new_session=True,  # with no terminal, ssh cannot stop to ask either
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"git did not answer within {ASK_SECONDS} s.") from None
    except OSError as error:
        raise NoAnswer(f"Cannot run git: {error.strerror}.") from None
    if done.returncode:
        why = done.stderr.strip().partition("\n")[0]
        raise NoAnswer(f"git failed: {_bare(why)[:200]}")
    return done.stdout.strip()


def _bare(text: str) -> str:
    """Without the user names and passwords of its URLs."""
    return re.sub(r"://[^/\s]*@", "://", text)
