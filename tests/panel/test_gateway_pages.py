import json

import pytest
from playwright.sync_api import expect

from tests.panel.common import AGENTS, MARKUP, read
from tests.remote.fake import CARD, Fake, http
from tests.support.hubs import hurried, message, until


def row_of(hub, kind, name):
    return next((one for one in read(hub, kind) if one["name"] == name), None)


def test_an_inbound_from_create_to_remove(tab, hub):
    def status(**headers):
        body = {"message": message()}
        return hub.http.post(f"{hub.url}/agents/x/message:send", json=body, headers=headers).status_code

    tab.press("Inbound", "#top")
    tab.press("New inbound")
    tab.submit("#inbound", name=MARKUP, endpointPath="/panel/x", token="s3cret")
    tab.refused("#inbound", "endpointPath", "would shadow /panel")
    tab.submit("#inbound", endpointPath="/agents/x", preset="nobody")
    tab.refused("#inbound", "preset", "Preset: No worker has offered")
    expect(tab.field("#inbound", "name")).to_have_value(MARKUP)
    tab.submit("#inbound", preset="")
    card = tab.card(MARKUP)
    for words in ("/agents/x", "helper", "Set", "sum", f"{hub.url}/agents/x/agent-card.json"):
        expect(card).to_contain_text(words)
    assert "s3cret" not in tab.content()
    assert (status(), status(Authorization="Bearer s3cret")) == (401, 200)

    tab.press("Edit", card)
    expect(tab.locator("h1")).to_have_text(f"Edit {MARKUP}")
    tab.field("#inbound", "trace").check()
    hub.act("inbound.update", id=row_of(hub, "inbounds", MARKUP)["id"], description="Changed meanwhile.")
    tab.submit("#inbound", version="2.0")
    expect(card).to_contain_text("2.0")
    expect(card).to_contain_text("Changed meanwhile.")
    assert row_of(hub, "inbounds", MARKUP)["trace"] and status() == 401

    tab.confirm("Clear token", card)
    expect(card).to_contain_text("trusted callers only")
    assert status() == 200
    tab.press("Disable", card)
    expect(card).to_contain_text("disabled")
    assert status() == 404
    tab.press("View card", card)
    assert json.loads(tab.locator("#card").inner_text())["name"] == MARKUP
    tab.go_back()
    tab.press("Enable", card)
    expect(card).to_contain_text("enabled")
    tab.confirm("Remove", card)
    expect(card).to_have_count(0)
    assert row_of(hub, "inbounds", MARKUP) is None


def test_the_console_streams_and_shows_the_task(tab, hub, tmp_path):
    tab.open("inbound")
    tab.press("Test", tab.card("helper"))
    tab.press("sum", "#skills")
    tab.shows("#skills [aria-current]", "sum")
    tab.submit("#console", text=str(gate := tmp_path / "gate"), contextId="mine")
    expect(tab.locator("#result-text")).to_have_text("sum heard")
    tab.shows("#result-state", "working")
    gate.touch()
    expect(tab.locator("#result-text")).to_have_text(f"sum heard {gate}")
    tab.click("#result-json summary")
    task = json.loads(tab.locator("#result-json pre").inner_text())
    assert task == hub.rpc("helper", "GetTask", {"id": task["id"]}, headers=hub.admin)["result"]
    assert (task["contextId"], task["status"]["state"]) == ("mine", "TASK_STATE_COMPLETED")


def test_the_console_answers_a_question_cancels_and_refuses(tab):
    tab.open("console?id=helper")
    tab.submit("#console", text="ask")
    tab.shows(".asking", "Which one?")
    asked = tab.url.rpartition("=")[2]
    tab.submit(".asking", text=MARKUP)
    expect(tab.locator("#result-text")).to_have_text(f"chat heard {MARKUP}")
    tab.shows("#result-json", f'"id": "{asked}"')
    tab.submit("#console", text="/never")
    tab.confirm("Cancel task")
    tab.shows("#result-state", "canceled")
    tab.submit("#console", text="hi", contextId="c" * 600)
    tab.refused("#console", "contextId", "512")


@pytest.fixture
def remote():
    skills = [{"id": "one", "name": MARKUP, "description": MARKUP}, {"id": "two", "name": "Second"}]
    with Fake() as fake:
        fake.good = http(200, fake.card() | {"version": "7.1", "description": MARKUP, "skills": skills})
        fake.on(CARD, fake.good)
        yield fake


def test_an_outbound_from_import_to_remove(tab, hub, remote):
    def token_sent():
        return remote.seen[CARD][-1].headers.get("Authorization")

    tab.open("outbound")
    tab.press("Import a card")
    tab.submit("#discover", agentCardUrl=f"{remote.url}/nothing.json", token="s3cret")
    tab.refused("#discover", "agentCardUrl", "404")
    tab.submit("#discover", agentCardUrl=remote.url)
    for words in ("7.1", MARKUP, "Second", f"{remote.url}/rpc"):
        tab.shows("#review", words)
    assert read(hub, "outbounds") == []
    tab.submit("#connect", name="f" * 101)
    tab.refused("#connect", "name", "Name: Must have at most 100 characters.")
    tab.submit("#connect", name="far", timeoutMs="5000")
    card = tab.card("far")
    for words in ("connected", "7.1", "2 tools from 2 skills"):
        expect(card).to_contain_text(words)
    expect(tab.locator("main img")).to_have_count(0)
    assert (token_sent(), row_of(hub, "outbounds", "far")["timeoutMs"]) == ("Bearer s3cret", 5000)

    remote.on(CARD, http(401))
    tab.press("Refresh", card)
    expect(card.locator(".state")).to_have_text("failed")
    expect(card.locator(".notice")).to_contain_text("401")
    remote.on(CARD, remote.good)
    tab.press("Edit", card)
    tab.submit("#outbound", name="near")
    expect(card := tab.card("near")).to_contain_text("connected")
    assert token_sent() == "Bearer s3cret"
    tab.confirm("Clear token", card)
    tab.shows("#toast", "Cleared")
    assert token_sent() is None

    tab.press("Disable", card)
    expect(card.locator(".state")).to_have_text("disconnected")
    tab.press("Enable", card)
    expect(card.locator(".state")).to_have_text("connected")
    tab.confirm("Remove", card)
    tab.shows("main", "No remote agents")


def test_skills_are_switched_and_overridden_one_by_one(tab, hub, remote):
    def tools():
        listed = hub.http.get(f"{hub.url}/v1/tools", headers=hub.admin).json().get("tools", [])
        return {one["name"]: one["description"] for one in listed}

    made = hub.act("outbound.create", name="far", agentCardUrl=remote.url)["id"]
    tab.open("outbound")
    first, second = (tab.row(skill).get_by_role("switch") for skill in ("one", "two"))
    first.click()
    second.click()
    tab.shows("main", "0 tools from 2 skills")
    expect(second).not_to_be_checked()
    second.click()
    expect(second).to_be_checked()
    assert list(tools()) == ["a2a__far__two"]

    tab.row("two").locator("summary").click()
    tab.submit('[data-key="two"] form', name="Better", description="Use for sums.")
    expect(tab.row("two")).to_contain_text("Overridden")
    tab.submit('[data-key="two"] form', name="")
    expect(tab.row("two").locator("b")).to_have_text("Second")
    assert "Use for sums." in tools()["a2a__far__two"]
    tab.submit('[data-key="two"] form', description="")
    expect(tab.row("two")).not_to_contain_text("Overridden")
    assert row_of(hub, "outbounds", "far")["skillOverrides"] == {}
    hub.act("outbound.remove", id=made)


def test_a_token_is_shown_once_and_revoked(tab, hub):
    def status():
        return hub.http.get(f"{hub.url}/metrics", headers={"Authorization": f"Bearer {token}"}).status_code

    tab.press("Admin", "#top")
    tab.field("#new-token", "metrics").check()
    for choice in ("helper", "main"):
        tab.get_by_label(choice, exact=True).check()
    tab.submit("#new-token form", name="ci")
    token = tab.locator("#secret pre").inner_text()
    expect(tab.row("ci").locator(".chip")).to_have_text(["Inbound helper", "Project main", "Metrics"])
    assert status() == 200
    tab.open("admin")
    assert token not in tab.content()
    tab.confirm("Revoke")
    tab.shows("#tokens", "No tokens")
    assert status() == 401


def test_a_backup_downloads_and_a_prune_counts_first(blank, start_hub, env, tmp_path):
    hub = start_hub(AGENTS, env=env, **hurried(tmp_path, "control.actions.data", "ANSWER_SECONDS", 0))
    tab = blank.sign_in(hub)
    hub.http.post(f"{hub.url}/v1/messages", json={"project": "main", "from": "curl", "text": "Old."})
    until(lambda: read(hub, "metrics")["tasks"]["completed"])
    task = hub.send("helper")["id"]
    tab.open("admin")
    with tab.expect_download() as download:
        tab.press("Download")
    assert task in download.value.path().read_text()
    tab.submit("#prune form")
    tab.shows("#pruned", "remove 0 tasks")
    tab.submit("#prune form", olderThanMs="0")
    tab.shows("#pruned", "remove 2 tasks")
    assert read(hub, "task", id=task)["taskId"] == task
    tab.confirm("Prune")
    expect(tab.locator("#pruned")).to_be_hidden()
    tab.shows("#toast", "Removed 2 tasks, 2 messages")
    assert read(hub, "task", id=task)["code"] == "not_found"
