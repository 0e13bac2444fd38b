"""A project's messages as the operator sees them: light rows, with what became of each."""

import functools
from typing import NamedTuple

from meshgate.control.core import Core
from meshgate.errors import BadRequest, NotFound
from meshgate.mesh import history, projects
from meshgate.mesh.draft import searchable
from meshgate.mesh.exchange import opened
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Message, Project, Task
from meshgate.storage.store import Store
from meshgate.wire import content, mesh
from meshgate.wire.text import iso, quoted

PAGE = 30
PREVIEW_CHARACTERS = 2000
SEARCH_MESSAGES = 5000  # of each project, the newest that a search looks through
NEARBY_TASKS = 2000  # how many a message's tasks are sought among


class Said(NamedTuple):
    """A message without its weight."""

    ref: str
    project: str
    sequence: int
    sender: str
    credential: str  # with which it was sent
    to: str  # empty for a broadcast
    reply_to: str
    state: str
    created: int
    text: str  # its beginning
    more: bool
    files: list[tuple[str, int]]  # names and sizes
    outcomes: list[mesh.Outcome]

    @property
    def at(self) -> str:
        return iso(self.created)


class HistoryPage(NamedTuple):
    said: list[Said]  # newest first
    older: str  # the `before` of the next page; empty at the end
    newer: str  # that of the page before; empty for the newest


def page(core: Core, project: str, before: str = "") -> HistoryPage:
    row = projects.need(core.store.live, project)
    home, end = mesh.parse_ref(before) if before else (project, row.sequence + 1)
    if home != project:
        raise BadRequest(f"{before} is not in the project {project!r}.")

    def read(db: Connection) -> list[list[tuple[int]]]:
        bounds = {"-sequence": {"sequence__lt": end}, "sequence": {"sequence__ge": end}}
        return [
            db.columns(Message, "sequence", project=project, order=order, limit=PAGE + 1, **bound)
            for order, bound in bounds.items()
        ]

    earlier, later = ([sequence for (sequence,) in found] for found in core.store.read(read))
    return HistoryPage(
        _with_outcomes(core, row, earlier[:PAGE]),
        f"{project}:{earlier[PAGE - 1]}" if len(earlier) > PAGE else "",
        f"{project}:{later[PAGE]}" if len(later) > PAGE else "",
    )


def one(core: Core, ref: str) -> Said:
    project, sequence = mesh.parse_ref(ref)
    found = _with_outcomes(core, projects.need(core.store.live, project), [sequence])
    if not found:
        raise _missing(ref)
    return found[0]


def with_words(core: Core, text: str) -> list[Said]:
    """The newest that have this text, among the latest of each project."""
    found: list[Said] = []
    for project in list(core.store.live.all(Project)):
        for (sequence,) in core.store.search(functools.partial(_matching, project, searchable(text))):
            found += _with_outcomes(core, project, [sequence])
    return sorted(found, key=lambda said: -said.created)[:PAGE]


def tasks_of(core: Core, said: Said) -> list[Task]:
    """Those that it began or answered; or, for an agent's result, the one that it comes from."""
    asked = said
    if said.state and said.reply_to:
        project, sequence = mesh.parse_ref(said.reply_to)
        asked = next(iter(_with_outcomes(core, projects.need(core.store.live, project), [sequence])), said)
    stamp = f"{asked.created // 1000 - 1:012x}"  # ids begin with the time, and so sort by it

    def read(db: Connection) -> list[Task]:
        columns, limit = "id project mesh_sequence", NEARBY_TASKS
        begun = db.columns(Task, columns, id__ge=f"{stamp[:8]}-{stamp[8:]}", order="id", limit=limit)
        changed = db.columns(
            Task, columns, context_id=asked.project, updated__ge=asked.created, order="updated", limit=limit
        )
        ids = {row[0] for row in (*begun, *changed) if tuple(row[1:]) == (asked.project, asked.sequence)}
        return db.get_many(Task, sorted(ids)[:PAGE]) if ids else []

    return core.store.scan(read)


def download(core: Core, ref: str, name: str = "") -> bytes:
    """An attachment; or, with no name, the whole text."""
    message = opened(_row(core.store, *mesh.parse_ref(ref)))
    text, files = content.unpack(message.payload, [one for one in message.attachments if one.name == name])
    if name and not files:
        raise NotFound(f"The message {ref} has no attachment {quoted(name)}.")
    return files[0][1] if name else text.encode()


def _matching(project: Project, text: str, db: Connection) -> list[tuple[int]]:
    where = {"project": project.name, "sequence__gt": project.sequence - SEARCH_MESSAGES, "text__has": text}
    return db.columns(Message, "sequence", order="-sequence", limit=PAGE, **where)


def _with_outcomes(core: Core, project: Project, sequences: list[int]) -> list[Said]:
    """Without any that has been pruned."""
    told = sequences and history.outcomes_between(core.store, project.name, min(sequences), max(sequences))
    return [
        _light(core.store, project.name, project.created, sequence)._replace(outcomes=told[sequence].outcomes)
        for sequence in sequences
        if told and sequence in told
    ]


@functools.lru_cache(10 * PAGE)
def _light(store: Store, project: str, _project_created: int, sequence: int) -> Said:
    """Cached, because a message never changes, can be 4 MiB, and is shown again every two seconds."""
    message = opened(row := _row(store, project, sequence))
    text = content.unpack_text(message.payload)
    return Said(
        message.message_ref,
        project,
        sequence,
        message.sender.name,
        row.credential,
        message.target.name,
        message.reply_to or "",
        message.state,
        message.created_at * 1000,
        text[:PREVIEW_CHARACTERS],
        len(text) > PREVIEW_CHARACTERS,
        [(one.name, one.payload.uncompressed_bytes) for one in message.attachments],
        [],
    )


def _row(store: Store, project: str, sequence: int) -> Message:
    row = store.scan(lambda db: db.get(Message, (project, sequence)))
    if row is None:
        raise _missing(f"{project}:{sequence}")
    return row


def _missing(ref: str) -> NotFound:
    return NotFound(f"There is no message {ref}.")
