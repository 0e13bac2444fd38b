"""What anyone may ask: cards, the list of agents, and the keys and the issuer that go with them."""

from flask import Blueprint, Response, request

from meshgate.errors import NotFound
from meshgate.gateway.catalog import cards, inbounds, security
from meshgate.storage.rows import Inbound
from meshgate.web.a2a import card_answers
from meshgate.web.access.door import RESOURCE_METADATA_PATH
from meshgate.web.context import access, caller, core, json, origin

blueprint = Blueprint("discovery", __name__)


@blueprint.get("/.well-known/agent.json")
@blueprint.get("/.well-known/agent-card.json")
def default_card() -> Response:
    inbound = inbounds.default(core().store.live)
    if inbound is None:
        raise NotFound("This hub publishes no agent yet. Start it with one: meshgate serve AGENTS.")
    return _card(inbound)


@blueprint.get("/<path:_>/.well-known/agent.json")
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


@blueprint.get(security.KEY_SET_PATH)
def key_set() -> Response:
    if not (path := core().settings.card_signing_key):
        raise NotFound("This hub signs no cards. Its operator can set card_signing_key.")
    return json({"keys": [security.signing_key(path).jwk]})


@blueprint.get(f"{RESOURCE_METADATA_PATH}/<any(mcp, 'v1/mcp'):resource>")
@blueprint.get(RESOURCE_METADATA_PATH)
def resource_metadata(resource: str = "") -> Response:
    """Tells a client where to sign in (RFC 9728)."""
    if not (issuer := core().settings.oidc_issuer):
        raise NotFound("This hub takes tokens from its operator, and has no oidc_issuer to sign in with.")
    url = f"{origin().base_url}/{resource}".rstrip("/")
    return json({"resource": url, "authorization_servers": [issuer], "bearer_methods_supported": ["header"]})


def _card(inbound: Inbound) -> Response:
    asker = origin()
    return card_answers.answer(
        cards.card_for(core().store.live, core().settings, inbound, asker), inbound.id, asker
    )
