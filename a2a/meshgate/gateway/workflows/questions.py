"""The questions of durable turns: asking one, who may answer it, and its answer."""

from hashlib import blake2b

from msgspec.structs import replace

from meshgate.errors import BadRequest
from meshgate.gateway.access.principal import GROUP, USER, Principal
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Question, Task, Timer, Token
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, calls
from meshgate.wire.text import did_you_mean, quoted
from meshgate.wire.worker import Caller

MAX_LISTED = 1000
_LONGEST_SECONDS = 100 * 365 * 86_400


def ask(tx: Tx, task: Task, call: calls.AskQuestion) -> calls.QuestionState:
    question_id = blake2b(f"{task.id} {task.turn} {call.key}".encode(), digest_size=12).hexdigest()
    question = tx.get(Question, question_id)
    if question is None:
        if not call.to and task.origin == "schedule":
            raise BadRequest(
                'A schedule cannot answer a question. Say who can: turn.question(..., to=["NAME"]).'
            )
        to, now = [_approver(tx, name) for name in call.to], tx.now()
        due = 0 if call.timeout is None else now + int(min(max(call.timeout, 0), _LONGEST_SECONDS) * 1e6)
        text = call.text.replace("\0", " ")
        question = tx.put(
            Question(question_id, task.id, task.preset, text, now, to, call.to, task.caller, due)
        )
        tx.put(replace(task, deaths=0, asked=True))
        if due:
            tx.put(Timer(task.id, question.id, due))
    return calls.QuestionState(
        question.id, question.answer, question.by, not question.open and not question.by
    )


def _approver(tx: Tx, name: str) -> str:
    """A token is kept by its id, so that a later one of the same name cannot answer."""
    if name.startswith((USER, GROUP)) and name not in (USER, GROUP):
        return name
    token = tx.live.get(Token, name)
    if token is None:
        hint = did_you_mean(name, [one.name for one in tx.live.all(Token) if not one.admin])
        raise BadRequest(
            f"to: there is no token {quoted(name)}.{hint} Make one with "
            '`meshgate token create NAME --answer`, or write "user:<sub>" or "group:<name>".'
        )
    return token.id


def may_answer(who: Principal, question: Question) -> bool:
    """One for the task's own caller is answered by a message to the task, or by the operator."""
    return who.is_admin or who.id in question.to or (who.in_group(question.to) and who.id != question.caller)


def open_to(who: Principal, db: Connection) -> list[Question]:
    """The oldest of those that are put to someone other than their task's caller."""
    found: list[Question] = []
    after = 0
    while len(found) < MAX_LISTED and (
        page := db.find(Question, open=True, asked__gt=after, order="asked", limit=500)
    ):
        found += [one for one in page if one.to and may_answer(who, one)]
        after = page[-1].asked
    return found[:MAX_LISTED]


def close(tx: Tx, question_id: str, answer: list[a2a.Part] | None = None, by: Caller | None = None) -> None:
    question = tx.need(Question, question_id)
    tx.put(replace(question, open=False, closed=tx.now(), answer=answer, by=by))
    if question.due:
        tx.delete(Timer(question.task, question.id, 0))
