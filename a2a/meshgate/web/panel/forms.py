"""What the panel's forms and buttons post: the control API's actions, and the test console's stream."""

from collections.abc import Iterator
from typing import Any

from flask import Blueprint, Response, render_template

from meshgate.control.actions import registry
from meshgate.control.actions.base import Action, Answer, Context, Line, Text
from meshgate.control.actions.inbound_actions import SendTest
from meshgate.control.views import catalog
from meshgate.gateway.catalog import outbounds
from meshgate.gateway.operations import Item, Stream
from meshgate.gateway.tasks import event_log
from meshgate.mesh import projects
from meshgate.storage.store import Store
from meshgate.web.a2a.bindings import HttpJson
from meshgate.web.a2a.endpoints import STREAM_HEADERS, server_sent
from meshgate.web.context import body, caller, converted, core, json
from meshgate.web.panel.filters import pretty
from meshgate.wire import a2a, mesh
from meshgate.wire.json import encode

blueprint = Blueprint("actions", __name__)


class _ChangeSkill(Action):
    """One skill of an outbound. The others stay as they are now, not as the page last saw them."""

    id: Line
    skill: str
    enabled: bool | None = None
    name: Text | None = None
    description: Text | None = None

    def run(self, context: Context) -> Answer:
        outbound = outbounds.need(context.core.store.live, self.id)
        change: dict[str, Any] = {"action": "outbound.update", "id": self.id}
        if self.enabled is None:
            given = self.given(skill="", enabled="")
            override = outbound.skill_overrides.get(self.skill, {}) | {
                name: value for name, value in given.items() if value is not None
            }
            overrides = outbound.skill_overrides | {self.skill: catalog.present(**override)}
            change["skillOverrides"] = {skill: one for skill, one in overrides.items() if one}
        else:
            others = [skill for skill in outbound.disabled_skills if skill != self.skill]
            change["disabledSkills"] = others if self.enabled else [*others, self.skill]
        return registry.act(context.core, change, context.source, context.base_url)


class _Test(SendTest):
    task_id: a2a.Id = ""  # to answer its question


_NEXT_STEPS = {
    "outbound.discover": "parts/review.html",
    "token.create": "parts/new_token.html",
    "data.prune": "parts/prune.html",
}


@blueprint.post("/act")
def act() -> Response:
    fields, origin = body(dict[str, Any], mesh.MAX_FRAME_BYTES), caller().origin
    kind = str(fields.get("action"))
    if kind == "outbound.skill":
        del fields["action"]
        return json(converted(fields, _ChangeSkill).run(_context(kind)))
    answer = registry.act(core(), fields, origin.source, origin.base_url)
    if kind in _NEXT_STEPS and (kind != "data.prune" or fields.get("dryRun")):
        choices = {"presets": catalog.presets(core()), "projects": projects.listed(core().store.live)}
        answer = {"ok": True, "html": render_template(_NEXT_STEPS[kind], asked=fields, **answer, **choices)}
    return json(answer)


@blueprint.post("/test")
def test() -> Response:
    asked = body(_Test, core().settings.max_body_bytes)
    call, request = asked.request(_context("inbound.sendTest"))
    request.message.task_id = asked.task_id
    stream = core().gateway.operations.stream(call, request)
    first = next(stream)
    return Response(_with_task(first, stream, core().store), headers=STREAM_HEADERS)


def _context(kind: str) -> Context:
    origin = caller().origin
    return Context(core(), kind, origin.source, origin.base_url)


def _with_task(first: list[Item], stream: Stream, store: Store) -> Iterator[bytes]:
    """The events of A2A, and then the whole task, laid out for reading."""
    yield from server_sent(HttpJson({}), first, stream)
    task = event_log.decode(first[0][1]).task
    assert task
    settled = event_log.load(store, event_log.committed(store, task.id)).task()
    yield b"data: %b\n\n" % encode({"json": pretty(settled)})
