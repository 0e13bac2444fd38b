"""Messages that wait for a name until it acknowledges them."""

from msgspec.structs import replace

from meshgate.errors import MessageRejected, RecipientNotPresent
from meshgate.storage.rows import Mail, Member, Presence
from meshgate.storage.transaction import Tx
from meshgate.wire.text import did_you_mean

MAX_MESSAGES = 10_000
MAX_BYTES = 256 << 20
_NEIGHBOURS = 25


def remember(tx: Tx, project: str, name: str, mailbox: bool | None = None) -> Member:
    """Notes that the project has seen this name."""
    known = tx.get(Member, (project, name))
    member = known or Member(project, name)
    if mailbox is not None:
        member = replace(member, mailbox=mailbox)
    return member if member == known else tx.put(member)


def has_room(member: Member, size: int) -> bool:
    return member.waiting < MAX_MESSAGES and member.waiting_bytes + size <= MAX_BYTES


def need(tx: Tx, project: str, name: str, size: int) -> Member:
    member = tx.get(Member, (project, name))
    if member is None:
        hint = did_you_mean(name, _neighbours(tx, project, name))
        raise RecipientNotPresent(f"{name!r} has never been in the project {project!r}.{hint}")
    if not has_room(member, size):
        raise MessageRejected(
            f"The mailbox of {name!r} is full: it holds {MAX_MESSAGES:,} messages or {MAX_BYTES >> 20} MiB."
        )
    return member


def collect(tx: Tx, me: Presence) -> list[Mail]:
    """Notes a join, and returns the mail to offer.

    A client without the feature `mailbox` gets it as ordinary messages, unless the name's last client had
    the feature, and so may come back for it.
    """
    before = tx.get(Member, (me.project, me.name))
    remember(tx, me.project, me.name, me.mailbox)
    if before and before.waiting and (me.mailbox or not before.mailbox):
        return tx.find(Mail, project=me.project, name=me.name, order="sequence")
    return []


def add(tx: Tx, mail: Mail) -> None:
    tx.put(mail)
    _count(tx, mail, 1)


def remove(tx: Tx, project: str, name: str, sequence: int) -> None:
    mail = tx.need(Mail, (project, name, sequence))
    tx.delete(mail)
    _count(tx, mail, -1)


def _neighbours(tx: Tx, project: str, name: str) -> list[str]:
    """The names on either side of it in the alphabet. Comparing them all would hold up other writes."""
    before = tx.find(Member, project=project, name__lt=name, order="-name", limit=_NEIGHBOURS)
    after = tx.find(Member, project=project, name__gt=name, order="name", limit=_NEIGHBOURS)
    return [member.name for member in (*before, *after)]


def _count(tx: Tx, mail: Mail, step: int) -> None:
    member = tx.need(Member, (mail.project, mail.name))
    tx.put(
        replace(member, waiting=member.waiting + step, waiting_bytes=member.waiting_bytes + step * mail.size)
    )
