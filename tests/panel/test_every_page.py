import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from meshgate import __version__
from tests.support.git import git

LISTS = [
    f"activity?list={name}"
    for name in ("tasks", "sessions", "callers", "queues", "workers", "schedules", "audit")
]

# Wider than any font that a machine is likely to have, whichever its monospace is.
WIDE_FONT = """
    const sheet = new CSSStyleSheet();
    sheet.replaceSync("* { font-family: monospace !important; letter-spacing: 0.15em !important; }");
    document.adoptedStyleSheets = [sheet];
"""
# The page's spill, and the controls that lie under something else or outside their card.
LAYOUT_FAULTS = """() => {
    const faults = document.documentElement.scrollWidth > innerWidth ? ["the page spills"] : [];
    const controls = "#top :is(a, button, input), main :is(button, .button)";
    for (const control of document.querySelectorAll(controls)) {
        if (!control.checkVisibility()) continue;
        control.scrollIntoView({ block: "center", inline: "center" });
        const box = control.getBoundingClientRect();
        const card = (control.closest(".card") ?? document.body).getBoundingClientRect();
        const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
        if (!control.contains(top) || box.right > card.right + 1) faults.push(control.outerHTML);
    }
    return faults;
}"""


def test_empty_pages_say_what_to_do(blank, start_hub, env):
    tab = blank.sign_in(start_hub(env=env))
    for path in ("mesh", "inbound", "outbound", "admin", *LISTS):
        tab.follow(path)
        expect(tab.locator(".empty p")).to_be_visible()
        tab.shows("#badge", "Not joined")


def test_every_page_fits_with_any_font_and_each_control_has_a_name(tab, hub):
    long = "w" * 32
    task = hub.send("helper", long * 20, contextId=long * 4)
    hub.act("inbound.create", name=long * 3)
    hub.act("token.create", name=long * 2, projects=[long * 2])
    outbound = hub.act("outbound.create", name=long * 3, agentCardUrl=f"{hub.url}/a2a/helper")["id"]
    hub.act("mesh.join", project=hub.create_project(long * 2), name=long)
    hub.act("mesh.send", project=long * 2, text=long * 20)
    hub.send("helper", "ask")
    tab.evaluate(WIDE_FONT)
    for path in (
        *("mesh", "inbound", "outbound", "outbound-import", f"outbound-form?id={outbound}", "admin", *LISTS),
        *(f"{name}?id=helper" for name in ("inbound-form", "card", "connect")),
        *(f"task?id={task['id']}", f"session?contextId={task['contextId']}", f"search?q={long}"),
        *(f"console?id=helper&task={task['id']}", f"message?ref={long * 2}:1"),
    ):
        tab.follow(path)
        unnamed = r"- (button|link|textbox|searchbox|combobox|checkbox|switch):?$"
        assert not re.search(unnamed, tab.locator("body").aria_snapshot(), re.MULTILINE), path
        for width in (360, 900, 1280):
            tab.set_viewport_size({"width": width, "height": 700})
            assert tab.evaluate(LAYOUT_FAULTS) == [], (path, width)
    hub.act("mesh.leave")


def test_a_page_asks_again_within_three_seconds_and_leaves_typing_alone(blank, hub):
    def say(text):
        hub.http.post(f"{hub.url}/v1/messages", json={"project": "main", "from": "curl", "text": text})

    blank.clock.install()
    tab = blank.sign_in(hub)
    tab.open("mesh?project=main")
    tab.clock.pause_at(tab.evaluate("Date.now() / 1000") + 60)
    name = tab.field("#join", "name")
    name.fill("half")
    name.press("ArrowLeft")
    say("Old.")
    # Emptied, so that it is this request which shows the message, and none is left in flight.
    tab.locator("#history").evaluate(
        "history => { history.replaceChildren(); dispatchEvent(new Event('visibilitychange')); }"
    )
    tab.shows("#history", "Old.")
    say("News.")
    tab.clock.run_for(2500)
    tab.shows("#history", "News.")
    tab.keyboard.type("-")
    expect(name).to_have_value("hal-f")


def test_it_says_when_the_hub_is_unreachable_and_carries_on(blank, start_hub, env):
    hub = start_hub(env=env)
    tab = blank.sign_in(hub)
    tab.shows("#update", "no release")
    tab.press("New project")
    hub.kill()
    expect(tab.locator("#offline")).to_be_visible()
    tab.submit("#new-project", name="later")
    tab.shows(".refusal", "did not answer")
    hub.start()
    expect(tab.locator("#offline")).to_be_hidden()
    tab.submit("#new-project")
    tab.shows("#projects", "later")
    tab.forgive("net::ERR_")


def test_the_update_bar(tab, site):
    tab.shows("#foot", f"meshgate {__version__}")
    tab.shows("#update", "The update check failed")
    for tag, words in ((f"v{__version__}", "Up to date."), ("v99.0", "Version 99.0 is available.")):
        git("-C", site / "source", "tag", tag)
        tab.press("Check again", "#update")
        tab.shows("#update", words)
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.press("Copy", "#update")
    tab.shows("#toast", "Copied")
    assert tab.evaluate("navigator.clipboard.readText()").endswith("@v99.0")


def test_the_keyboard_is_enough(tab, hub):
    def reach(target):
        for _ in range(40):
            tab.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return tab.keyboard.press("Enter")
        pytest.fail("Tab never reached it")

    hub.act("inbound.create", name="by keys")
    card = tab.card("by keys")
    reach(tab.locator("#top").get_by_role("link", name="Inbound"))
    reach(card.get_by_role("button", name="Disable"))
    expect(card.get_by_role("button", name="Enable")).to_be_focused()
    reach(card.get_by_role("button", name="Remove"))
    expect(tab.get_by_role("button", name="Go back")).to_be_focused()
    tab.keyboard.press("Escape")
    expect(card.get_by_role("button", name="Remove")).to_be_focused()
    tab.keyboard.press("Enter")
    reach(tab.locator("#confirm .danger"))
    expect(card).to_have_count(0)


def test_a_question_asked_again_at_once_gets_its_own_answer(tab, hub):
    hub.act("inbound.create", name="twice")
    tab.open("inbound")
    tab.card("twice").get_by_role("button", name="Remove").evaluate(
        "button => { button.click(); document.getElementById('confirm').close(); button.click(); }"
    )
    tab.press("Remove", "#confirm")
    expect(tab.card("twice")).to_have_count(0)


def test_dark_mode_and_reduced_motion(tab, hub):
    task = hub.send("helper", "/never", wait=False)["id"]
    tab.open("activity")
    expect(tab.row(task)).to_contain_text("working")
    assert tab.evaluate("document.getAnimations().length") > 0
    expect(tab.locator("#top")).to_have_css("background-color", "rgb(255, 255, 255)")
    tab.emulate_media(color_scheme="dark", reduced_motion="reduce")
    expect(tab.locator("#top")).to_have_css("background-color", "rgb(25, 28, 30)")
    assert tab.evaluate("document.getAnimations().length") == 0
    hub.act("task.cancel", id=task)


PAGES = "mesh message download inbound-form card console connect outbound-form activity search task session"
KEYS = (
    "id project before ref name list taskState taskOffset sessionOffset contextId serverId sessionId q whole "
    "skill task caller taskCaller taskSearch taskBefore taskServerId"
)
WORDS = st.sampled_from(
    ["", "main", "main:1", "helper", "sessions", "audit", "7", "9" * 19, "main:0", "\0", "<x>"]
) | st.text(max_size=9)


@settings(max_examples=200)
@given(st.sampled_from(PAGES.split()), st.dictionaries(st.sampled_from(KEYS.split()), WORDS, max_size=4))
def test_no_query_breaks_a_page(hub, page, query):
    response = hub.http.get(f"{hub.url}/panel/{page}", params=query, headers=hub.admin)
    assert response.status_code in (200, 400, 404)
    assert "<x>" not in response.text


ACTIONS = (
    "mesh.send mesh.join mesh.read mesh.leave project.create project.delete outbound.skill inbound.update "
    "inbound.sendTest task.answer task.cancel session.close"
)
FIELDS = (
    "id project name text to replyTo skill enabled description attachments requestId data data.x earlier "
    "question sessionId"
)


@settings(max_examples=200)
@given(
    st.sampled_from(ACTIONS.split()),
    st.dictionaries(st.sampled_from(FIELDS.split()), WORDS | st.booleans(), max_size=3),
)
def test_no_form_breaks_the_hub(hub, action, fields):
    answer = hub.http.post(f"{hub.url}/panel/act", json={"action": action} | fields, headers=hub.admin).json()
    assert (answer["ok"] or answer["message"]) and "The hub failed" not in answer["message"]
