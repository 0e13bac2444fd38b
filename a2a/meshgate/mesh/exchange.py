"""The rules of the mesh, as writes: who is present, and what is accepted."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from meshgate.errors import MessageIdConflict, NameInUse, Refused
from meshgate.mesh import mailboxes, projects, tied_names
from meshgate.mesh.draft import Cause, Draft
from meshgate.mesh.outcomes import Answerer, OutcomeLog
from meshgate.mesh.run import MessageRun
from meshgate.storage import notices
from meshgate.storage.rows import Delivery, Mail, Message, MessageId, Presence
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh

Accepted = tuple[Message, list[str]]  # as stored, and its recipients


def opened(message: Message) -> mesh.Message:
    return replace(
        msgspec.json.decode(message.body, type=mesh.Message), auto=message.auto, state=message.state
    )


class Exchange:
    """Joins, leaves and posts, each as part of a transaction."""

    def __init__(self, mailbox_ttl_ms: int) -> None:
        self.answerers: dict[str, Answerer] = {}
        self.outcomes = OutcomeLog(self.answerers)
        self.on_leave: list[Callable[[Tx, Presence], None]] = []
        self.on_delete: list[Callable[[Tx, str], None]] = []  # of a project
        self._leaving: WeakKeyDictionary[Tx, dict[Presence, mesh.LeaveReason]] = WeakKeyDictionary()
        self._mailbox_ttl = mailbox_ttl_ms * 1000

    def join(self, tx: Tx, presence: Presence, *, passing: bool = False) -> list[Mail]:
        """Returns the mail that waits for it. A `passing` name is not remembered, and gets none."""
        self.check_free(tx, presence.project, presence.name, presence.credential)
        tx.put(presence)
        tx.notify(notices.Joined(presence))
        if passing:
            return []
        waiting = mailboxes.collect(tx, presence)
        for mail in waiting if presence.kind else ():
            tx.later(self._hand_over, presence, mail.sequence, 0, Cause(mail.cause))
        return waiting

    def delete_project(self, tx: Tx, name: str) -> bool:
        """With all that was said in it, and all that its agents did for it."""
        if deleted := projects.delete(tx, name):
            for listener in self.on_delete:
                listener(tx, name)
        return deleted

    def check_free(self, tx: Tx, project: str, name: str, credential: str = "") -> None:
        projects.need(tx.live, project)
        tied_names.check(tx.live, name, credential)
        if (holder := tx.get(Presence, (project, name))) and holder in self._leaving.get(tx, ()):
            self._remove_leaving(tx)
        elif holder:
            raise NameInUse(f"{name!r} is present in the project {project!r} already. Choose another name.")

    def leave(self, tx: Tx, presence: Presence, reason: mesh.LeaveReason = "connection_closed") -> None:
        self._remove_all(tx, {presence: reason})

    def leave_with_others(self, tx: Tx, presence: Presence, reason: mesh.LeaveReason) -> None:
        """Removes it at the end of the commit. When many sockets close at once, that is far less work."""
        self._leaving.setdefault(tx, {})[presence] = reason
        tx.later(self._remove_leaving)

    def clear_hub(self, tx: Tx, hub: str, reason: mesh.LeaveReason) -> None:
        self._remove_all(tx, dict.fromkeys(tx.live.group(Presence, "hub", hub), reason), hub_lost=True)

    def post(self, tx: Tx, sender: Presence, draft: Draft) -> Accepted:
        [result] = self.post_all(tx, sender, [draft])
        try:
            if isinstance(result, Refused):
                raise result
            return result
        finally:
            del result  # or a refusal, its traceback and the draft would wait for the garbage collector

    def post_all(self, tx: Tx, sender: Presence, drafts: Iterable[Draft]) -> list[Accepted | Refused]:
        """Stores each message and sets it on its way, or answers a retry. A refused one changes nothing."""
        results: list[Accepted | Refused] = []
        run = None
        for draft in drafts:
            earlier = tx.get(MessageId, draft.send.message_id)
            if run and (earlier or not run.takes(draft)):
                self._send(tx, run)
                run = None
            try:
                if earlier:
                    results.append(self._repeat(tx, sender, draft, earlier))
                else:
                    run = run or MessageRun(tx, sender, draft)
                    if run.answered_here and not draft.send.auto and not draft.cause.on_record:
                        self.answerers[run.present[0].kind].check_room(tx, run.present[0], sender)
                    results.append((run.add(draft), run.recipients))
            except Refused as refusal:
                results.append(refusal.with_traceback(None))  # which would make a cycle with `results`
        if run:
            self._send(tx, run)
        return results

    def _send(self, tx: Tx, run: MessageRun) -> None:
        if not run.ids:
            return
        delivery, draft = run.close(), run.opening
        if run.mail:
            expires = run.now + self._mailbox_ttl
            mailboxes.add(
                tx,
                Mail(delivery.project, run.recipients[0], run.first, draft.size, expires, draft.cause.root),
            )
        if sockets := [one.id for one in run.present if not one.kind]:
            lean = [replace(message, text="") for message in run.messages]
            tx.notify(notices.Posted(sockets, run.ids, run.mail, lean))
        for one in run.present:
            for place in range(len(run.ids)) if one.kind else ():
                tx.later(self._hand_over, one, run.first, place, draft.cause)
        if not run.present:
            self.outcomes.tell(tx, delivery, 0, run.sender.id)

    def _remove_leaving(self, tx: Tx) -> None:
        self._remove_all(tx, self._leaving.pop(tx, {}))

    def _remove_all(self, tx: Tx, reasons: dict[Presence, mesh.LeaveReason], hub_lost: bool = False) -> None:
        groups = defaultdict(list)
        for presence, reason in reasons.items():
            if tx.get(Presence, (presence.project, presence.name)) == presence:
                groups[presence.project, reason].append(presence)
        for (project, reason), leaving in groups.items():
            self._remove(tx, project, leaving, reason, hub_lost)

    def _remove(
        self, tx: Tx, project: str, leaving: list[Presence], reason: mesh.LeaveReason, hub_lost: bool
    ) -> None:
        for presence in leaving:
            tx.delete(presence)
        self.outcomes.give_up_on(tx, project, {presence.name for presence in leaving}, hub_lost)
        tx.notify(notices.Left(leaving, reason))
        for presence in leaving:
            for listener in self.on_leave:
                listener(tx, presence)

    def _repeat(self, tx: Tx, sender: Presence, draft: Draft, earlier: MessageId) -> Accepted:
        message = tx.need(Message, (earlier.project, earlier.sequence))
        alike = (message.project, message.sender, message.size) == (sender.project, sender.name, draft.size)
        if not (alike and draft.repeats(opened(message))):
            raise MessageIdConflict(
                f"The messageId {earlier.id!r} belongs to another message. Use a new one."
            )
        delivery = tx.need(Delivery, (earlier.project, earlier.first))
        self.outcomes.tell(tx, delivery, earlier.sequence - earlier.first, sender.id)
        return message, list(delivery.marks)

    def _hand_over(self, tx: Tx, me: Presence, first: int, place: int, cause: Cause) -> None:
        if tx.get(Presence, (me.project, me.name)) != me:
            return
        error = None
        try:
            message = opened(tx.need(Message, (me.project, first + place)))
            self.answerers[me.kind].receive(tx, me, message, cause)
        except Refused as refusal:
            error = str(refusal)
        self.outcomes.answer(tx, me, first, [place], error)
