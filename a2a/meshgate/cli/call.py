"""`meshgate call`: one message to any A2A agent."""

import codecs
import contextlib
import io
import math
import os
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import click

from meshgate.cli import options
from meshgate.cli.mesh.transcript import say_json
from meshgate.cli.operate.control import Control, id_named
from meshgate.client.a2a import cards
from meshgate.client.a2a.remote import MessageContent, RemoteAgent
from meshgate.client.a2a.result import Result
from meshgate.client.files import File
from meshgate.client.http import urls
from meshgate.client.http.hub_api import HubApi
from meshgate.errors import BadRequest, HubUnreachable, Refused, RemoteError, TaskFailed
from meshgate.wire import json, states
from meshgate.wire.content import distinct_names
from meshgate.wire.text import printable, quoted

Connect = Callable[..., RemoteAgent]


def _json_value(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else json.decode(text.encode(errors="replace"))
    except Refused as error:
        raise click.BadParameter(str(error).replace("The body", "It")) from None


def _a_number(context: click.Context, option: click.Parameter, value: float) -> float:
    if math.isnan(value):
        raise click.BadParameter("It must be a number of seconds.")
    return value


@click.command()
@click.argument("agent", metavar="URL_OR_ID")
@click.argument("text", required=False)
@click.option(
    "--each",
    type=click.File("rb"),
    metavar="FILE",
    help="In place of TEXT: send each line of this file as a task, and print JSON Lines.",
)
@click.option(
    "--concurrency", type=click.IntRange(1, 1000), default=32, help="Tasks at once, with --each. Default: 32."
)
@click.option(
    "--file", "files", multiple=True, type=click.Path(exists=True, dir_okay=False), help="Attach a file."
)
@click.option("--data", metavar="JSON", callback=_json_value, help="Attach a JSON value.")
@click.option("--skill", metavar="ID", help="The skill to use.")
@click.option("--task", "task_id", metavar="ID", help="Answer this task's question.")
@click.option("--context", "context_id", metavar="ID", help="Go on with this conversation.")
@click.option(
    "--save", type=click.Path(file_okay=False, path_type=Path), help="Save the answer's files here."
)
@click.option("--token", envvar="MESHGATE_REMOTE_TOKEN", show_envvar=True, help="The agent's token.")
@options.headers
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    callback=_a_number,
    default=600,
    metavar="SECONDS",
    help="Cancel the task after this long. Default: 600.",
)
@options.hub
@options.home
@options.as_json
def call(
    agent: str,
    text: str | None,
    each: BinaryIO | None,
    concurrency: int,
    headers: dict[str, str],
    save: Path | None,
    token: str | None,
    timeout: float,
    hub_url: str | None,
    home: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Send TEXT to any A2A agent and stream the answer.

    Give the URL of an agent or its card, or the id or name of an inbound of your hub. A TEXT of - is read
    from standard input. With --data or --file it may be left out. Ctrl-C cancels the task.
    """
    if each and text is not None:
        raise click.UsageError("Give either TEXT or --each FILE.")
    if not each and text is None and given["data"] is None and not given["files"]:
        raise click.UsageError("Give TEXT, --data, --file or --each.")
    if each and given["task_id"]:
        raise click.UsageError("--task answers one task, so it cannot go with --each.")
    remote = _find(
        agent, token, partial(RemoteAgent, timeout=timeout, headers=headers), HubApi(hub_url, home=home)
    )
    content = MessageContent(**given)  # type: ignore[typeddict-item]
    if each:
        return _call_each(remote, _lines(each), concurrency, content, save)
    raw = sys.stdin.buffer.read() if text == "-" else (text or "").encode(errors="surrogateescape")
    text = raw.decode(errors="replace")
    result = _print_json(remote, text, content) if as_json else _print_text(remote, text, content)
    _deliver_files(result, save)
    if result.state in states.INTERRUPTED:
        command = shlex.join(["meshgate", "call", agent, "--task", result.task_id])
        _tell(f"The task is {states.plain(result.state)}. Answer with: {command} TEXT")
    return None


def _find(agent: str, token: str | None, connect: Connect, hub: HubApi) -> RemoteAgent:
    """The hub's token goes to the hub alone."""
    if any(mark in agent for mark in ":/"):
        with contextlib.suppress(HubUnreachable):
            hub_url, hub_token = hub.locate()
            if agent.startswith(f"{hub_url}/"):
                token = token or hub_token
        return connect(agent, token)
    return _inbound(agent, token, connect, hub)


def _inbound(agent: str, token: str | None, connect: Connect, hub: HubApi) -> RemoteAgent:
    hub_url, hub_token = hub.locate()
    endpoint = urls.below(hub_url, f"/a2a/{quote(agent, errors='replace')}")
    remote = connect(endpoint + cards.WELL_KNOWN, token or hub_token, endpoint=endpoint)
    try:
        _ = remote.endpoint
    except RemoteError as error:
        if error.cause != "not_found":
            raise
        if (named := id_named(agent, Control(hub).agents())) != agent:
            return _inbound(named, token, connect, hub)
        text = f"The hub at {hub_url} serves no inbound {quoted(agent)}. See `meshgate inbound list`."
        raise RemoteError(text, error.cause) from None
    return remote


def _print_text(remote: RemoteAgent, text: str, content: MessageContent) -> Result:
    last = "\n"
    try:
        with remote.stream(text, **content) as stream:
            for chunk in stream:
                last = chunk.removesuffix("\r")  # half of a CRLF
                click.echo(printable(last), nl=False)
    finally:
        if not last.endswith("\n"):
            click.echo()
    for value in stream.result.data:
        say_json(value)
    return stream.result


def _print_json(remote: RemoteAgent, text: str, content: MessageContent) -> Result:
    try:
        result = remote.send(text, **content)
    except TaskFailed as failure:
        assert failure.result
        result = failure.result
    say_json(_report(result))
    return result.check()


def _report(result: Result) -> dict[str, Any]:
    return {
        "state": result.state,
        "taskId": result.task_id,
        "contextId": result.context_id,
        "text": result.text,
        "statusText": result.status_text,
        "data": result.data,
        "files": [file.to_part() for file in result.files],
    }


def _lines(file: BinaryIO) -> dict[int, str]:
    """The lines that are not blank, by their numbers. All are read before any is sent."""
    raw = file.read()
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        lines = io.StringIO(raw.decode(encoding), newline=None)
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise BadRequest(f"Line {number} of {file.name} is not UTF-8. Nothing was sent.") from None
    return {number: line.removesuffix("\n") for number, line in enumerate(lines, 1) if line.strip()}


def _call_each(
    remote: RemoteAgent, lines: dict[int, str], concurrency: int, content: MessageContent, save: Path | None
) -> None:
    failed = 0
    on_terminal = sys.stderr.isatty()
    with (
        contextlib.closing(remote.map(lines.values(), concurrency=concurrency, **content)) as results,
        click.progressbar(length=len(lines), show_pos=True, file=sys.stderr, hidden=not on_terminal) as bar,
    ):
        for (number, text), result in zip(lines.items(), results, strict=True):
            failed += result.state in states.UNSUCCESSFUL
            if on_terminal:
                click.echo("\r\x1b[K", nl=False, err=True)  # a result may share the bar's terminal
            cause = {"error": result.error.cause} if result.error else {}
            say_json({"line": number, "input": text} | _report(result) | cause)
            if save:
                _deliver_files(result, save)
            bar.update(1)
    if failed:
        raise TaskFailed(f"{failed:,} of {len(lines):,} tasks failed. See their state and statusText.")


def _deliver_files(result: Result, folder: Path | None) -> None:
    files = result.files
    for file, name in zip(files, distinct_names([file.name for file in files]), strict=True):
        if file.url is not None and not (folder and file.download):
            _tell(f"File {quoted(name)} is at {quoted(file.url, 2000)}.")
        elif folder:
            folder.mkdir(parents=True, exist_ok=True)
            _tell(f"Saved {_write_new(folder / name, file)}.")
        else:
            _tell(f"File {quoted(name)} ({len(file.content):,} bytes) was not saved. Use --save DIR.")


def _write_new(path: Path, file: File) -> Path:
    """The agent picks the name, so it must not replace a file that is there."""
    target, number = path, 1
    while os.path.lexists(target):
        number += 1
        target = path.with_name(f"{number}-{path.name}")
    file.save(target)
    return target


def _tell(line: str) -> None:
    click.echo(printable(line), err=True)
