"""The JSON store: a snapshot and a journal are the truth, and a scratch SQLite index is built from them.

`journal-<n>.jsonl` holds one line per commit, from commit n on. When the journal has outgrown the
snapshot, a new one is begun, the snapshot is replaced, and the older journals are removed.
"""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import gevent

from meshgate.errors import SetupError
from meshgate.home import full_sync, private, sync, write_private
from meshgate.storage.backends import lines
from meshgate.storage.backends.guards import LocalGuard
from meshgate.storage.backends.sqlite import Sqlite
from meshgate.storage.changes import Commit
from meshgate.storage.migrations.local import open_json
from meshgate.storage.migrations.sql import every_row
from meshgate.storage.rows import FORMAT

MIN_JOURNAL_BYTES = 16 << 20

log = logging.getLogger("meshgate")


class JsonFiles(Sqlite):
    """The backend for `storage = json`. Queries go to the index, and commits to the journal first."""

    _guard: LocalGuard

    def __init__(self, folder: Path, guard: LocalGuard, *, migrate: bool = True) -> None:
        self._folder = folder
        self._snapshot = folder / "snapshot.jsonl"
        self._scratch = folder.with_name("json-index")
        self._number = 0  # of the last commit
        self._length = 0  # of the journal, up to the end of that commit
        self._newline = b""  # written first, if an editor saved the last line without one
        self._torn = True  # the journal may have a part of a line after that
        self._compaction: gevent.Greenlet[..., None] | None = None
        self._retry_at = 0.0
        shutil.rmtree(self._scratch, ignore_errors=True)
        try:
            self._scratch.mkdir(0o700)
            super().__init__(self._scratch / "index.sqlite")
            self._guard = guard
            if not self._snapshot.exists() and not any(path.stat().st_size for path in self._journals()):
                guard.watermark.check(0, str(folder))
                self._create()
            with self._snapshot.open("rb") as file:
                snapshot = lines.Dump(file, str(self._snapshot))
                found = snapshot.format if migrate else FORMAT
                open_json(self, folder, found, partial(self._replay, snapshot), self._begin_compaction)
        except BaseException as error:
            shutil.rmtree(self._scratch, ignore_errors=True)  # it may be what has filled the disk
            if isinstance(error, self.faults):
                raise SetupError(f"Cannot open the JSON store in {folder}: {error}.") from None
            raise

    def begin(self) -> list[Commit]:
        if self._length > self._compact_at and not self._compaction and time.monotonic() > self._retry_at:
            self._retry_at = time.monotonic() + 1
            self._compaction = gevent.spawn(self._compact, self._begin_compaction())
        return super().begin()

    def find_damage(self) -> str:
        """The files are not read again until the next start, which damage would stop."""
        for path in (self._snapshot, *self._journals()):
            with suppress(FileNotFoundError), path.open("rb") as file:  # a compaction may remove a journal
                for number, line in enumerate(file, 1):
                    if line.endswith(b"\n") and (text := lines.stripped(line)) and not lines.is_whole(text):
                        return f"{path}, line {number}, does not match its checksum"
        return "" if self._snapshot.exists() else f"{self._snapshot} is gone"

    def close(self) -> None:
        if self._compaction:
            self._compaction.kill()
        self._journal.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        super().close()  # last, as it lets the next process in

    def _next_position(self) -> int:
        return self._number + 1

    def _commit(self, commit: Commit) -> None:
        line = lines.seal({"commit": self._number + 1, "changes": commit.changes})
        self._cut_off()
        self._torn = True
        try:
            unwritten = memoryview(self._newline + line)
            while unwritten:
                unwritten = unwritten[self._journal.write(unwritten) :]
            full_sync(self._journal.fileno())
            super()._commit(commit)
        except self.faults:
            self._cut_off()
            raise
        self._length += len(self._newline) + len(line)
        self._number, self._torn, self._newline = self._number + 1, False, b""

    def _cut_off(self) -> None:
        if self._torn:
            self._journal.truncate(self._length)
            full_sync(self._journal.fileno())
            self._torn = False

    def _journals(self) -> list[Path]:
        return sorted(self._folder.glob("journal-*.jsonl"))

    def _journal_after(self, commit: int) -> Path:
        return self._folder / f"journal-{commit + 1:012d}.jsonl"

    def _create(self) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        self._journal_after(0).touch(0o600)
        write_private(self._snapshot, b"".join(lines.dump(every_row(self.writer))))
        sync(self._folder)
        sync(self._folder.parent)

    def _replay(self, snapshot: lines.Dump) -> None:
        self.writer.execute("BEGIN")
        for change in snapshot:
            self.writer.apply([change])
        self._number = snapshot.commit
        first = self._journal_after(self._number)
        journals = [first, *(path for path in self._journals() if path > first)]
        for path in journals:
            self._replay_journal(path, snapshot.format, last=path == journals[-1])
        self._guard.watermark.check(self._number, str(self._folder))
        self.writer.driver.commit()
        self._compact_at = max(MIN_JOURNAL_BYTES, self._snapshot.stat().st_size)
        self._journal: BinaryIO = open(journals[-1], "ab", 0, opener=private)  # noqa: SIM115
        self._guard.watch(journals[-1])

    def _replay_journal(self, path: Path, found: int, *, last: bool) -> None:
        if path != self._journal_after(self._number):
            raise lines.damaged(str(path), 1, f"the commits from {self._number + 1} up to it are missing")
        with path.open("rb") as file:
            for number, line, marks in lines.read(self._complete_lines(file, last), str(path)):
                if marks.commit != self._number + 1:
                    raise lines.damaged(str(path), number, f"commit {self._number + 1} should be here")
                self.writer.apply(lines.changes_in(line, str(path), number, found))
                self._number += 1

    def _complete_lines(self, file: BinaryIO, last: bool) -> Iterator[bytes]:
        """Leaves out an unfinished last line: nobody was told that it was stored."""
        self._length, self._newline = 0, b""
        for line in file:
            if not line.endswith(b"\n"):
                if last and not lines.is_whole(line):
                    return
                self._newline = b"\n"
            self._length += len(line)
            yield line

    def _begin_compaction(self) -> Iterator[None]:
        self.in_thread(self._cut_off)
        journal = open(self._journal_after(self._number), "ab", 0, opener=private)  # noqa: SIM115
        self._journal.close()
        self._journal, self._length, self._newline = journal, 0, b""
        self._guard.watch(self._journal_after(self._number))
        self.in_thread(sync, self._folder)
        steps = self._write_snapshot(self._number)
        next(steps)
        return steps

    def _write_snapshot(self, commit: int) -> Iterator[None]:
        draft = self._folder / "snapshot.draft"
        with self.snapshot() as reader:
            yield  # the moment is fixed, so writes may go on
            try:
                with open(draft, "wb", opener=private) as file:
                    for line in lines.dump(every_row(reader), commit):
                        file.write(line)
                        yield
                    file.flush()
                    self.in_thread(full_sync, file.fileno())
                self.in_thread(draft.replace, self._snapshot)  # freeing a large file takes a while
            finally:
                draft.unlink(missing_ok=True)
        self.in_thread(sync, self._folder)
        self._compact_at = max(MIN_JOURNAL_BYTES, self._snapshot.stat().st_size)
        for path in self._journals():
            if path < self._journal_after(commit):
                self.in_thread(path.unlink)

    def _compact(self, steps: Iterator[None]) -> None:
        """Writes the snapshot in slices of 2 ms, so that the hub serves meanwhile."""
        pause_at = 0.0
        try:
            for _ in steps:
                if time.monotonic() > pause_at:
                    gevent.sleep(0.002)
                    pause_at = time.monotonic() + 0.002
        except self.faults as error:
            log.warning("Could not write a new snapshot, so the journals stay: %s", error)
