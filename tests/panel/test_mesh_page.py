import contextlib
import time

import pytest
from playwright.sync_api import expect

from meshgate import File, Hub
from tests.panel.common import MARKUP
from tests.support.hubs import hurried, until
from tests.support.protocol3 import Socket


@pytest.fixture
def client(hub):
    return Hub(hub.url, hub.token)


@pytest.fixture
def project(hub, tab):
    name = hub.create_project()
    tab.open(f"mesh?project={name}")
    return name


def join(tab, name="operator"):
    tab.submit("#join", name=name)
    tab.shows("#badge", f"{name} in")
    expect(tab.locator("#send")).to_be_visible()


def peers(hub, project):
    answer = hub.http.get(f"{hub.url}/v1/peers", params={"project": project}).json()
    return [one["name"] for one in answer["peers"]]


def test_a_project_is_created_and_deleted(tab, client):
    tab.press("New project")
    tab.submit("#new-project", name="two words", description="Kept.")
    tab.refused("#new-project", "name", "not a valid project name")
    tab.submit("#new-project", name="fresh")
    tab.shows("#projects [aria-current]", "fresh")
    tab.shows("#head", "Kept.")
    tab.shows("#roster", "meshgate connect fresh")

    tab.press("Delete project")
    tab.press("Go back", "#confirm")
    with client.join("fresh", "alice"):
        expect(tab.get_by_role("button", name="Delete project")).to_be_disabled()
    tab.shows("#roster", "Nobody is here")
    tab.confirm("Delete project")
    expect(tab.locator("#projects")).not_to_contain_text("fresh")
    assert "fresh" not in [one.name for one in client.projects()]


def test_the_operator_joins_talks_and_leaves(tab, hub, client, project):
    with client.join(project, "alice") as alice:
        tab.submit("#join", name="alice")
        tab.refused("#join", "name", "is present in the project")
        join(tab, "boss")
        assert peers(hub, project) == ["alice", "boss"]
        expect(tab.row("alice")).to_contain_text("idle")

        tab.submit("#send", to="alise", text="Status?")
        tab.refused("#send", "to", "Did you mean 'alice'?")
        tab.press("alice", "#roster")
        tab.submit("#send")
        asked = alice.receive(timeout=20)
        assert (asked.sender, asked.text) == ("boss", "Status?")
        tab.shows("#history .outcome", "delivered")
        expect(tab.row("alice")).to_contain_text("working")
        expect(tab.field("#send", "text")).to_have_value("")
        expect(tab.field("#send", "to")).to_have_value("alice")

        answer = alice.send("boss", "Fine.", reply_to=asked.ref)
        assert answer.wait(timeout=20) == {"boss": "delivered"}
        expect(tab.row("alice")).to_contain_text("conversing")
        tab.press("Reply")
        tab.field("#send", "text").fill("Thanks.")
        tab.keyboard.press("Control+Enter")
        assert alice.receive(timeout=20).reply_to == answer.ref

        tab.submit("#send", to="", text="To all.")
        tab.shows("#history li:first-child", "delivered: alice")
        tab.press("Leave")
        tab.shows("#badge", "Not joined")
        assert peers(hub, project) == ["alice"]


def test_an_agent_works_and_answers(tab, tmp_path):
    tab.open("mesh?project=main")
    join(tab)
    tab.submit("#send", to="helper", text=str(gate := tmp_path / "gate"))
    expect(tab.row("helper")).to_contain_text("working")
    gate.touch()
    tab.shows("#history li:first-child", f"chat heard {gate}")
    expect(tab.row("helper")).to_contain_text("conversing")
    tab.press("Leave")
    tab.shows("#badge", "Not joined")


def test_mail_waits_for_its_owner_whose_name_cannot_be_borrowed(tab, hub, client, project):
    client.join(project, "alice").close()
    until(lambda: not peers(hub, project))
    join(tab)
    tab.submit("#send", to="alice", text="For later.")
    tab.shows("#history .outcome", "queued")
    tab.shows("#roster", "1 message waiting")
    tab.press("Leave")
    tab.submit("#join", name="alice")
    tab.refused("#join", "name", "is a member who is away")
    with client.join(project, "alice") as alice:
        assert alice.receive(timeout=20).text == "For later."


def test_attachments_go_both_ways_and_never_render(tab, hub, client, project):
    page, long = b"<script>alert(1)</script>", MARKUP + "é" * 40_000
    with client.join(project, "alice") as alice:
        join(tab)
        chooser = tab.field("#send", "attachments")
        chooser.set_input_files({"name": "big.bin", "mimeType": "x/y", "buffer": bytes((4 << 20) + 1)})
        tab.submit("#send", text="Files.")
        tab.refused("#send", "attachments", "over the 4 MiB")
        files = {"ä #1.html": page, "empty": b""}
        chooser.set_input_files([{"name": n, "mimeType": "text/html", "buffer": b} for n, b in files.items()])
        tab.submit("#send")
        assert {one.name: one.path.read_bytes() for one in alice.receive(timeout=20).files} == files
        alice.broadcast(long, files=[File(MARKUP[:8], content=page)])

    tab.shows("#history li:first-child", MARKUP)
    expect(tab.locator("main img")).to_have_count(0)
    for label, content in (("ä #1.html", page), (MARKUP[:8], page)):
        with tab.expect_download() as download:
            tab.locator("#history a", has_text=label).click()
        assert download.value.path().read_bytes() == content
    tab.press("The whole text", "#history")
    expect(tab.locator("#message .text")).to_have_text(long)
    with tab.expect_download() as download:
        tab.press("Download")
    assert download.value.path().read_text() == long
    query = {"ref": f"{project}:1", "name": "ä #1.html"}
    direct = hub.http.get(f"{hub.url}/panel/download", params=query, headers=hub.admin)
    assert direct.headers["Content-Type"] == "application/octet-stream"
    assert direct.headers["Content-Disposition"].startswith("attachment;")
    hub.act("mesh.leave")


def test_history_has_pages_and_failures(tab, hub, client, project):
    with client.join(project, "alice") as alice, Socket(hub) as bob:
        bob.hello(project, "bob")
        for number in range(1, 32):
            alice.send("bob", f"number {number}.")
            taken = bob.get("message")["message"]["messageId"]
            bob.put({"type": "delivery_failed", "messageId": taken, "error": "no room"})
        tab.shows("#history li:first-child", "number 31.")
        tab.shows("#history li:first-child", "bob: no room")
    tab.press("Older")
    expect(tab.locator("#history .text")).to_have_text(["number 1."])
    tab.press("Newest")
    expect(tab.locator("#history li")).to_have_count(30)


def test_the_topology_is_an_orbit_then_a_grid_and_hides_when_narrow(tab, client, project):
    with contextlib.ExitStack() as stack:
        for number in range(6):
            stack.enter_context(client.join(project, f"m{number}"))
        expect(tab.locator("#orbit .node[data-key]")).to_have_count(6)
        stack.enter_context(client.join(project, "seventh"))
        expect(tab.locator("#grid .node")).to_have_count(7)
        tab.set_viewport_size({"width": 400, "height": 800})
        expect(tab.locator("#topology")).to_be_hidden()
        expect(tab.row("seventh")).to_be_visible()


def test_the_badge_opens_a_quick_panel_on_any_page(tab, client, project):
    with client.join(project, "alice") as alice:
        tab.open("outbound")
        tab.click("#badge")
        tab.field("#quick-join", "project").select_option(project)
        tab.submit("#quick-join")
        tab.press("alice", "#quick")
        tab.submit("#quick-send", text="Quickly.")
        assert alice.receive(timeout=20).to == "alice"
        expect(tab.field("#quick-send", "text")).to_have_value("")
        tab.field("#quick-send", "text").press_sequentially("half typed")
        alice.send("operator", "Got it.")
        tab.shows("#quick", "Got it.")
        expect(tab.field("#quick-send", "text")).to_have_value("half typed")
        expect(tab.field("#quick-send", "text")).to_be_focused()
        tab.press("Leave", "#quick")
        tab.shows("#badge", "Not joined")


def test_the_presence_lasts_while_a_panel_is_open_and_no_longer(start_hub, tmp_path):
    hub = start_hub(**hurried(tmp_path, "control.actions.operator", "LEASE_SECONDS", 4))
    project = hub.create_project()
    hub.act("mesh.join", project=project, name="operator")
    past_the_lease = time.monotonic() + 5.5
    while time.monotonic() < past_the_lease:
        assert hub.http.get(f"{hub.url}/panel/inbound", headers=hub.admin).ok
        time.sleep(0.25)
    assert peers(hub, project) == ["operator"]
    until(lambda: not peers(hub, project))

    hub.act("mesh.join", project=project, name="operator")
    hub.crash()
    assert peers(hub, project) == []
