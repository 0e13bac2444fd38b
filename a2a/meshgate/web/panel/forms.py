"""What the panel's forms and buttons post: the control API's actions."""

from typing import Any

from flask import Blueprint, Response, render_template
from msgspec import to_builtins

from meshgate.control.actions import registry
from meshgate.control.views import catalog, rooms
from meshgate.web.context import body, caller, converted, core, json
from meshgate.web.panel import arguments, wording
from meshgate.web.panel.language import gettext
from meshgate.wire import mesh

blueprint = Blueprint("actions", __name__)


@blueprint.post("/act")
def act() -> Response:
    fields, origin = arguments.gathered(body(dict[str, Any], mesh.MAX_FRAME_BYTES)), caller().origin
    earlier = converted(fields.pop("earlier", {}), dict[str, int])  # what a prune has removed so far
    answer = registry.act(core(), fields, origin.source, origin.base_url)
    answer["message"] = "" if answer.pop("task", None) else wording.translated(answer["message"])
    if "counts" in answer:
        answer["counts"] = {noun: count + earlier.get(noun, 0) for noun, count in answer["counts"].items()}
        what = wording.pruned(answer["counts"])
        going_on = gettext("Removed %(what)s so far.", what=what)
        answer["message"] = str(going_on if "resume" in answer else gettext("Removed %(what)s.", what=what))
    if template := _next_step(fields, answer):
        choices = {"presets": catalog.presets(core()), "projects": rooms.listed(core())}
        answer = {
            "ok": True,
            "html": render_template(template, asked=fields, **to_builtins(answer), **choices),
        }
    return json(answer)


def _next_step(fields: dict[str, Any], answer: dict[str, Any]) -> str | None:
    if fields.get("dryRun"):
        return "parts/prune.html"
    return (
        "parts/review.html" if "preview" in answer else "parts/new_token.html" if "token" in answer else None
    )
