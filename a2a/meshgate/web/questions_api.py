"""`/v1/questions`: the questions of durable agents that a token or a signed-in user may answer."""

from functools import partial
from typing import Any

import msgspec
from flask import Blueprint, Response
from msgspec import UNSET

from meshgate.errors import BadRequest
from meshgate.gateway.workflows import journal, questions
from meshgate.web.context import access, body, caller, core, json
from meshgate.wire import a2a
from meshgate.wire.text import iso

blueprint = Blueprint("questions", __name__)


class _Answer(msgspec.Struct, forbid_unknown_fields=True):
    text: str | None = None
    data: Any = UNSET
    parts: list[a2a.Part] = []


@blueprint.before_request
def admit() -> None:
    access().check_credential(who := caller())
    if access().is_unknown(who):
        access().rates.count_unknown(who)


@blueprint.get("/v1/questions")
def listed() -> Response:
    who = caller()
    found = core().store.search(partial(questions.open_to, who)) if who.id else []
    rows = [
        {"id": one.id, "taskId": one.task, "agent": one.agent, "text": one.text, "askedAt": iso(one.asked)}
        for one in found
    ]
    return json({"questions": rows})


@blueprint.post("/v1/questions/<question_id>")
def answer(question_id: str) -> Response:
    given, who, lifecycle = body(_Answer, core().settings.max_body_bytes), caller(), core().gateway.lifecycle
    parts = [a2a.Part(given.text)] if given.text is not None else []
    parts += [a2a.Part(data=given.data)] if given.data is not UNSET else []
    if not (parts := parts + given.parts):
        raise BadRequest('text: is required, as in {"text": "yes"}.', field="text")
    task = core().store.write(lambda tx: journal.answer(tx, lifecycle, who, question_id, parts))
    return json({"id": question_id, "taskId": task.id})
