"""Projects: each has its own roster, history and mailboxes."""

from meshgate.errors import Conflict, UnknownProject
from meshgate.storage import rows
from meshgate.storage.memory import Memory
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh
from meshgate.wire.text import quoted

_LABELS = ("display_name", "description", "created_by_cwd")
_CONTENTS = (rows.Message, rows.MessageId, rows.Delivery, rows.Mail, rows.Member, rows.AwaitedReply)


def need(live: Memory, name: str) -> rows.Project:
    project = live.get(rows.Project, name)
    if project is None:
        raise UnknownProject(f"There is no project {quoted(name)}. Create it with `meshgate project create`.")
    return project


def create(tx: Tx, wanted: mesh.Project) -> mesh.Project:
    mesh.check_name("project name", wanted.name)
    if tx.get(rows.Project, wanted.name):
        raise Conflict(f"The project {wanted.name!r} exists already.")
    labels = {label: value for label in _LABELS if (value := getattr(wanted, label)) is not None}
    return _shown(tx.put(rows.Project(wanted.name, tx.now(), labels=labels)))


def listed(live: Memory) -> list[mesh.Project]:
    return sorted(map(_shown, live.all(rows.Project)), key=lambda project: project.name)


def delete(tx: Tx, name: str) -> bool:
    project = tx.get(rows.Project, name)
    if project is None:
        return False
    if present := [presence.name for presence in tx.live.group(rows.Presence, "project", name)]:
        raise Conflict(
            f"The project {name!r} has members present ({', '.join(present[:10])}). They must leave."
        )
    tx.delete(project)
    for kind in _CONTENTS:
        tx.purge(kind, project=name)
    return True


def _shown(project: rows.Project) -> mesh.Project:
    return mesh.Project(project.name, created_at=project.created // 1000, **project.labels)
