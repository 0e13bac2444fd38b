"""What anyone may ask: cards, the list of agents, and whether the hub is up."""

from datetime import UTC, datetime

from flask import Blueprint, Response, request

from meshgate.errors import NotFound, Unavailable
from meshgate.gateway.catalog import cards, inbounds
from meshgate.storage.rows import Inbound
from meshgate.web.context import access, caller, core, json

CARD_SECONDS = 60

blueprint = Blueprint("discovery", __name__)


@blueprint.get("/healthz")
def healthz() -> Response:
    return json({"ok": True})


@blueprint.get("/readyz")
def readyz() -> Response:
    store = core().store
    store.write(lambda _: None)
    if store.fault:
        raise Unavailable("The hub's storage takes no writes just now.")
    return json({"ok": True})


@blueprint.get("/.well-known/agent-card.json")
def default_card() -> Response:
    inbound = inbounds.default(core().store.live)
    if inbound is None:
        raise NotFound("This hub publishes no agent yet. Start it with one: meshgate serve AGENTS.")
    return _card(inbound)


@blueprint.get("/<path:_>/agent-card.json")
def card(_: str) -> Response:
    inbound, rest = inbounds.route(core().store.live, request.path) or (None, "")
    if inbound is None or rest not in cards.CARD_PATHS:
        raise NotFound("No enabled agent has its card here. GET /a2a lists the agents.")
    return _card(inbound)


@blueprint.get("/a2a", strict_slashes=False)
def agents() -> Response:
    who, live = caller(), core().store.live
    skill, tag = request.args.get("skill", "").casefold(), request.args.get("tag", "").casefold()
    found = []
    for inbound in access().usable_inbounds(who):
        preset = inbounds.preset_of(live, inbound)
        skills = cards.skills(inbound, preset)
        if any(
            skill in ("", one.id.casefold(), one.name.casefold())
            and tag in ("", *map(str.casefold, one.tags))
            for one in skills
        ):
            url = who.origin.base_url + inbound.path
            about = {
                "id": inbound.id,
                "name": inbound.name,
                "description": cards.description(inbound, preset),
            }
            found.append(about | {"url": url, "cardUrl": url + cards.CARD_PATHS[0], "skills": skills})
    return json({"agents": found})


def _card(inbound: Inbound) -> Response:
    response = json(cards.card(core().store.live, inbound, caller().origin.base_url))
    response.cache_control.max_age = CARD_SECONDS
    response.last_modified = datetime.fromtimestamp(inbound.updated // 1_000_000, UTC)
    response.add_etag()
    response.make_conditional(request)
    return response
