"""What all actions share: their fields' types, and a write that leaves an entry in the audit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta

from meshgate.control.core import Core
from meshgate.errors import Conflict, Refused, Unavailable
from meshgate.gateway.access.principal import ADMIN, Origin, Principal
from meshgate.storage.rows import Audit, IdempotencyKey, Task
from meshgate.storage.transaction import Tx
from meshgate.wire.text import new_id

T = TypeVar("T")
Answer = dict[str, Any]

Line = Annotated[str, Meta(max_length=2048, pattern=r"\A[^\x00-\x1f\x7f]*\Z")]
Name = Annotated[str, Meta(max_length=100, pattern=r"\A(?!\s*\Z)[^\x00-\x1f\x7f]*\Z")]
Text = Annotated[str, Meta(max_length=4000, pattern=r"\A[^\x00]*\Z")]

# Their write is only the entry in the audit. The work that follows is harmless twice, or has its own guard.
_REPEATABLE = frozenset({"data.prune", "inbound.sendTest", "outbound.refresh"})


class DoneAlready(Conflict):
    """The same request has been carried out before."""

    def __init__(self, made: str) -> None:
        super().__init__("This was done already, and nothing more was changed.")
        self.made = made  # the id of what it made or changed


@contextmanager
def blaming(field: str, kind: type[Refused] = Refused) -> Iterator[None]:
    """Gives a refusal that names no field this one, so that a form can show it in the right place."""
    try:
        yield
    except kind as refusal:
        if not isinstance(refusal, Unavailable):
            refusal.field = refusal.field or field
        raise


class Context:
    """One action under way: who asked, and its entry in the audit.

    `key` is a digest of a request that has a `requestId`. A write is made only once for each key.
    """

    def __init__(self, core: Core, kind: str, source: str, base_url: str, key: str = "") -> None:
        self.core, self.kind, self.source, self.base_url, self.key = core, kind, source, base_url, key

    @property
    def operator(self) -> Principal:
        """The caller of what the action does in a caller's place."""
        return Principal(Origin(self.source, "", "", True, False, self.base_url), ADMIN, id=ADMIN)

    def write(self, change: Callable[[Tx], T], detail: str = "") -> T:
        once = f"action:{self.key}" if self.key and self.kind not in _REPEATABLE else ""

        def audited(tx: Tx) -> T:
            if once and (earlier := tx.get(IdempotencyKey, once)):
                raise DoneAlready(earlier.task)
            row: Any = change(tx)
            tx.later(self.core.gateway.members.arrange)  # an outbound may have joined or left a project
            server_id = getattr(row, "inbound", getattr(row, "id", ""))
            task_id = row.id if isinstance(row, Task) else ""
            tx.put(Audit(new_id(), tx.now(), self.kind, server_id, task_id, self.source, detail))
            if once:
                tx.put(IdempotencyKey(once, getattr(row, "id", detail), 0, tx.now()))
            result: T = row
            return result

        return self.core.store.write(audited)


class Action(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """Something that an operator can do. Its fields are those of the request."""

    def run(self, context: Context) -> Answer:
        raise NotImplementedError

    def given(self, **renamed: str) -> dict[str, Any]:
        """The fields that were sent, under the names that rows have. One renamed to nothing is left out."""
        fields = {renamed.get(name, name): value for name, value in msgspec.structs.asdict(self).items()}
        return {
            name: value for name, value in fields.items() if value is not UNSET and name not in ("", "id")
        }


class ById(Action):
    """An action on the one thing that has this id."""

    id: Line
