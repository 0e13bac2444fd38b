"""`meshgate backup`, `restore` and `prune`."""

import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click

from meshgate import locks, settings
from meshgate.cli import options
from meshgate.cli.mesh.transcript import say, say_json
from meshgate.cli.operate.control import PATH, Control, controlling
from meshgate.cli.operate.durations import in_ms
from meshgate.client.http.hub_api import HubApi
from meshgate.errors import HubUnreachable, MeshgateError, RemoteError, SetupError
from meshgate.home import Home, full_sync, private, sync

LONG_SECONDS = 600.0
_BROKE_OFF = "The backup broke off, and no file was written. See the hub's log."

Source = tuple[int, Iterable[bytes]]  # about how many lines, and the bytes

_storage = click.option("--storage", help="sqlite, json or a postgresql:// URL. Default: the setting.")


def _progress(label: str, length: int) -> Any:
    hidden = not sys.stderr.isatty()
    step = max(length // 500, 1)
    return click.progressbar(
        length=length, label=label, file=sys.stderr, hidden=hidden, update_min_steps=step
    )


@contextmanager
def _alone_in(home: Home, storage: str | None) -> Iterator[settings.Settings]:
    """Holds the home's lock, so that no hub starts meanwhile."""
    if storage:  # as `serve` passes its flags
        os.environ["MESHGATE_STORAGE"] = storage
    chosen = settings.load(home)
    lock = locks.acquire(home.lock_file, wait=0.5)
    if lock is None:
        raise SetupError(f"The home {home.path} is in use. Stop its hub first, or choose another --home.")
    try:
        yield chosen
    finally:
        os.close(lock)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it is there.")
@_storage
@controlling
def backup(control: Control, file: Path, force: bool, storage: str | None) -> None:
    """Write the whole store to FILE, whether or not the hub runs.

    Tokens that the hub presents to others are left out.
    """
    if file.exists() and not (force and file.is_file()):
        raise SetupError(f"{file} is there already. Choose another name, or replace a file with --force.")
    if not os.access(file.parent, os.W_OK):
        raise SetupError(f"Cannot write in {file.parent}. Choose a folder that is there, and yours.")
    api = control.api
    running = not storage and (api.given_url or api.home.running_hub())
    with _from_hub(api) if running else _from_store(api.home, storage) as source:
        rows = _save(source, file)
    told = {"file": str(file), "rows": rows, "bytes": file.stat().st_size}
    control.show(told, lambda _: ["Wrote {rows:,} rows to {file} ({bytes:,} bytes).".format_map(told)])


@contextmanager
def _from_hub(api: HubApi) -> Iterator[Source]:
    with api.stream(f"{PATH}/backup", LONG_SECONDS) as response:
        try:
            yield int(response.headers.get("X-Backup-Lines", 0)), response.iter_content(256 << 10)
        except (HubUnreachable, RemoteError):
            raise MeshgateError(_BROKE_OFF) from None


@contextmanager
def _from_store(home: Home, storage: str | None) -> Iterator[Source]:
    from meshgate.storage.upkeep import backup

    if not home.lock_file.exists():
        raise SetupError(f"No hub has ever run in {home.path}. Name the right folder with --home.")
    with _alone_in(home, storage) as chosen, closing(backup.open_existing(home, chosen)) as backend:
        try:
            with closing(backup.pieces(backend)) as pieces:
                yield backend.read(backup.size), pieces
        except backend.faults as error:
            raise SetupError(f"The backup failed, and no file was written: {error}.") from None


def _save(source: Source, file: Path) -> int:
    """FILE appears only once it is whole and synced. Returns its rows."""
    length, pieces = source
    count, tail = 0, b""
    with tempfile.TemporaryDirectory(prefix=f".{file.name}.", dir=file.parent) as folder:
        draft = Path(folder, "draft")
        with open(draft, "wb", opener=private) as output, _progress("Backing up", length) as bar:
            for piece in pieces:
                output.write(piece)
                bar.update(more := piece.count(b"\n"))
                count, tail = count + more, (tail + piece[-100:])[-100:]
            output.flush()
            full_sync(output.fileno())
        if not re.search(rb'\n\{"end":%d,.*\n\Z' % (count - 2), tail):
            raise MeshgateError(_BROKE_OFF)
        draft.replace(file)
    sync(file.parent)
    return count - 2


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Even if the store has data, or is damaged.")
@_storage
@options.as_json
@options.home
def restore(file: Path, replace: bool, storage: str | None, as_json: bool, home: str | None) -> None:
    """Fill the store from a backup of any store: all of it, or nothing. The hub must be stopped."""
    from meshgate.storage.backends import lines
    from meshgate.storage.upkeep import backup

    place = Home(home)
    place.prepare()
    with _alone_in(place, storage) as chosen, closing(_lines_of(file)) as source:
        done = backup.restore(place, chosen, lines.Dump(source, str(file)), over_data=replace)
    if as_json:
        replaced = done.replaced and str(done.replaced)
        return say_json({"rows": done.rows, "leftOut": done.left_out, "replaced": replaced})
    say(f"Restored {done.rows:,} rows into {'PostgreSQL' if chosen.on_postgres else place.path}.")
    if storage:
        say("Give the hub the same `storage` setting.")
    if done.replaced:
        say(f"The store that was there is now in {done.replaced}. Delete it when you are sure.")
    for secret in done.left_out:
        say(f"Not in the backup, so it must be set again: {secret}.")
    return None


def _lines_of(file: Path) -> Generator[bytes]:
    with file.open("rb") as source, _progress("Restoring", file.stat().st_size) as bar:
        for line in source:
            bar.update(len(line))
            yield line


@click.command()
@click.option(
    "--older-than", "age", required=True, metavar="AGE", callback=in_ms, help="Such as 90m, 12h, 30d or 4w."
)
@click.option("--dry-run", is_flag=True, help="Only count.")
@controlling
def prune(control: Control, age: int, dry_run: bool) -> None:
    """Delete old finished tasks, mesh messages and audited actions, while the hub runs.

    Unfinished tasks stay, and so do messages that wait for someone.
    """
    estimate = control.act("data.prune", LONG_SECONDS, olderThanMs=age, dryRun=True)
    if dry_run:
        return control.show(estimate["counts"], lambda _: [estimate["message"]])
    removed: Counter[str] = Counter()
    resume = None
    with _progress("Pruning", sum(estimate["counts"].values())) as bar:
        while True:
            answer = control.act("data.prune", LONG_SECONDS, before=estimate["before"], resume=resume)
            removed.update(answer["counts"])
            bar.update(sum(answer["counts"].values()))
            if not (resume := answer.get("resume")):
                break
    told = ", ".join(f"{count:,} {noun}" for noun, count in removed.items())
    return control.show(dict(removed), lambda _: [f"Removed {told}."])
