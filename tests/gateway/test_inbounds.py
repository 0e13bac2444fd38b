"""The life of an inbound, its card, and the list of agents."""

import re

import pytest

from tests.gateway.caller import AGENTS, Caller, attempt, new_token, publish, read, session, state, text


def listed(caller, **query):
    return {one["id"]: one for one in caller.http.get(f"{caller.hub.url}/a2a", params=query).json()["agents"]}


def test_an_agent_is_published_under_its_name_unless_it_says_not(hub):
    assert text(Caller(hub, "actor").send()) == "hi"
    assert Caller(hub, "hidden").request("ListTasks").status_code == 404
    assert text(publish(hub, "hidden").send()) == "hi"


def test_an_id_is_a_slug_of_the_name_and_eight_hex_digits(hub):
    assert re.fullmatch("my-helper-[0-9a-f]{8}", publish(hub, name=" My Helper! ").id)
    assert text(publish(hub, name="助手").send()) == "hi"


def test_the_card_has_what_both_versions_require(hub):
    mirror = Caller(hub, "mirror")
    card = mirror.card()
    assert (card["name"], card["version"]) == ("mirror", "2.1.0")
    assert card["description"] == "Shows what it was given."
    assert card["supportedInterfaces"] == [
        {"url": mirror.url, "protocolBinding": binding, "protocolVersion": version}
        for binding, version in [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")]
    ]
    [files] = card["capabilities"].pop("extensions")
    assert files["params"] == {"url": f"{hub.url}/v1/files", "maxBytes": 2 << 30}
    assert card["capabilities"] == {"streaming": True, "pushNotifications": True, "extendedAgentCard": True}
    assert card["defaultInputModes"]
    assert card["defaultOutputModes"]
    assert [skill["id"] for skill in card["skills"]] == ["look", "glance"]
    [chat] = Caller(hub, "actor").card()["skills"]
    assert chat["id"] == "chat"
    assert all(skill[key] for skill in (chat, *card["skills"]) for key in ("name", "description", "tags"))
    for name in ("agent-card.json", "agent.json"):
        assert mirror.http.get(f"{mirror.url}/.well-known/{name}").json() == mirror.card()
    assert Caller(hub, "picky").card()["defaultInputModes"] == ["text/plain", "image/*"]


def test_a_card_can_be_cached_until_it_changes(hub, actor):
    def status(header, value):
        return actor.http.get(f"{actor.url}/agent-card.json", headers={header: value}).status_code

    headers = actor.http.get(f"{actor.url}/agent-card.json").headers
    assert "max-age=" in headers["Cache-Control"]
    assert status("If-None-Match", headers["ETag"]) == 304
    assert status("If-Modified-Since", headers["Last-Modified"]) == 304
    hub.act("inbound.update", id=actor.id, description="New.", version="9")
    assert status("If-None-Match", headers["ETag"]) == 200
    assert (actor.card()["description"], actor.card()["version"]) == ("New.", "9")


def test_a_card_asks_for_a_token_where_callers_have_them(hub, actor):
    public = publish(hub, public=True)
    assert "securitySchemes" not in actor.card()
    new_token(hub, inbounds=[actor.id, public.id])
    assert "securitySchemes" not in public.card()
    for card in (actor.card(), publish(hub, token="s3cret").other().card()):
        assert card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"] == {"scheme": "Bearer"}
        assert list(card["securityRequirements"][0]["schemes"]) == list(card["security"][0]) == ["bearer"]
        assert "s3cret" not in repr(card)


def test_the_hubs_own_card_is_the_first_inbounds_unless_one_is_chosen(hub):
    def default():
        return session().get(f"{hub.url}/.well-known/agent-card.json").json()["url"]

    first = f"{hub.url}/a2a/{read(hub, '')['inbounds'][0]['id']}"
    assert default() == first
    chosen = publish(hub, default=True)
    assert default() == chosen.url
    hub.act("inbound.remove", id=chosen.id)
    assert default() == first


def test_the_list_has_the_agents_that_the_caller_may_use(hub, actor):
    closed, off = publish(hub, token="key"), publish(hub, enabled=False)
    assert listed(actor).keys() & {actor.id, closed.id, off.id} == {actor.id}
    assert closed.id in listed(closed)
    assert actor.http.get(listed(actor)[actor.id]["cardUrl"]).json() == actor.card()


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"skill": "glance"}, True),
        ({"tag": "optics"}, True),
        ({"skill": "Look", "tag": "Optics"}, True),
        ({"skill": "look", "tag": "quick"}, False),
        ({"skill": "loo"}, False),
    ],
)
def test_agents_are_found_by_skill_and_tag(actor, query, found):
    agents = listed(actor, **query)
    assert ("mirror" in agents, "actor" in agents) == (found, False)


def test_disabling_removes_the_routes_and_keeps_the_rest(hub, actor, gate):
    task = actor.send(f"wait {gate}; say done", wait=False)
    hub.act("inbound.disable", id=actor.id)
    assert actor.request("ListTasks").status_code == 404
    assert actor.http.get(f"{actor.url}/agent-card.json").status_code == 404
    assert read(hub, "card", id=actor.id)["name"] == "Test"
    gate.set()
    hub.act("inbound.enable", id=actor.id)
    assert text(actor.once(task, "COMPLETED")) == "done"


def test_an_edit_or_a_new_token_disturbs_no_task_or_session(hub, gate):
    before = publish(hub, token="old")
    before.send("visits", contextId="c")
    events = before.stream(f"wait {gate}; visits", contextId="c")
    hub.act("inbound.update", id=before.id, name="Renamed", endpointPath=f"/team/{before.id}/")
    hub.act("inbound.setAuth", id=before.id, token="new")
    gate.set()
    first, *_, last = events
    after = before.other(token="new")
    assert after.request("ListTasks").status_code == 404
    after.url = f"{hub.url}/team/{before.id}"
    assert (state(last["statusUpdate"]), text(after.get(first["task"]))) == ("COMPLETED", "2")
    assert text(after.send("visits", contextId="c")) == "3"
    assert (after.card()["name"], after.card()["url"]) == ("Renamed", after.url)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        *(({"endpointPath": path}, 400) for path in ("/", "x", "/a b", "/a/../b", "/a//b", "/é", "/a?b")),
        *(
            ({"endpointPath": path}, 409)
            for path in ("/a2a", "/a2a/api", "/a2a/actor", "/a2a/actor/tasks", "/v1/x", "/panel", "/healthz")
        ),
        *(({"preset": preset}, 400) for preset in ("nobody", "mesh:", "mesh:a", "mesh:a/b/c")),
        ({"authTokenEnv": "NOT A NAME"}, 400),
        ({"token": "two words"}, 400),
        ({"name": " "}, 400),
    ],
)
def test_a_bad_edit_names_its_field_and_changes_nothing(hub, actor, fields, status):
    card = actor.card()
    response = attempt(hub, "inbound.update", id=actor.id, description="Changed.", **fields)
    assert (response.status_code, response.json()["message"].partition(":")[0]) == (status, *fields)
    assert actor.card() == card


def test_an_agent_whose_name_is_taken_by_a_route_gets_a_slug(start_hub):
    hub = start_hub(AGENTS.read_text() + "api = variant('api')")
    [made] = [name for name in listed(Caller(hub, "actor")) if name.startswith("api")]
    assert text(Caller(hub, made).send()) == "hi"
