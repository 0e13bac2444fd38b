"""The six ways in which a panel goes wrong, with time passing and a second operator at work."""

import json
import re

import pytest
from playwright.sync_api import expect

from meshgate import File, Hub
from tests.panel.common import AGENTS, MORE_AGENTS, bearer, read
from tests.remote.fake import CARD, Fake, http
from tests.support.hubs import RunningHub, hurried, until


@pytest.fixture(scope="module")
def hub(tmp_path_factory, env):
    env = env | {"A2A_INBOUND_CHECK": "from-the-environment"}
    with RunningHub(tmp_path_factory.mktemp("hub"), AGENTS + MORE_AGENTS, env=env) as running:
        yield running
        assert "A request failed" not in running.log


@pytest.fixture
def client(hub):
    with Hub(hub.url, hub.token) as client:
        yield client


@pytest.fixture
def room(hub, tab, project):
    """A project that the operator has joined, on the screen."""
    hub.act("mesh.join", project=project, name="operator")
    tab.open(f"mesh?project={project}")
    return project


def state(hub, task):
    return read(hub, "task", id=task["id"])["state"].removeprefix("TASK_STATE_")


def inbound(hub, inbound_id):
    return next(one for one in read(hub, "inbounds") if one["id"] == inbound_id)


# 1. An action does what was shown, and does it once.


def test_close_takes_the_session_that_was_aimed_at_and_names_it(tab, hub):
    ann, bob = (bearer(hub, name, inbounds=["helper"]) for name in ("ann", "bob"))
    hers, his = (
        hub.send("helper", "/never", wait=False, contextId="default", headers=one) for one in (ann, bob)
    )
    tab.open(f"task?id={hers['id']}")
    tab.press("default")
    tab.shows("#facts", "ann")
    expect(tab.locator("#tasks tbody tr")).to_have_count(1)

    tab.open("activity?list=sessions")
    box = tab.locator("tbody tr", has_text="ann").get_by_role("button", name="Close").bounding_box()
    tab.mouse.move(box["x"] + 5, box["y"] + 5)
    for _ in range(3):
        hub.send("helper")
    asking = hub.send("helper", "ask")  # which puts a new section above the list
    tab.refresh()
    tab.mouse.down(), tab.mouse.up()
    tab.shows("#question", "session default, between ann and helper")
    tab.press("Close", "#confirm")
    tab.shows("#toast", "Canceled 1 task, and closed")
    assert (state(hub, hers), state(hub, his)) == ("CANCELED", "WORKING")
    expect(tab.locator("tbody tr")).to_have_count(len(read(hub, "sessions")["sessions"]))
    for task in (his, asking):
        hub.act("task.cancel", id=task["id"])


def test_an_edit_keeps_the_token_and_another_operator_s_change(tab, hub):
    made = hub.act("inbound.create", name="desk", token="s3cret")["id"]
    tab.open(f"inbound-form?id={made}")
    expect(tab.field("#inbound", "authTokenEnv")).to_have_value("")
    tab.submit("#inbound", description="Mine.", token="  ")
    tab.refused("#inbound", "token", "Token: Must not be only spaces.")
    hub.act("inbound.update", id=made, name="renamed")
    tab.submit("#inbound", token="")
    expect(tab.card("renamed")).to_contain_text("Mine.")
    assert inbound(hub, made)["tokenState"] == "stored"

    hub.act("inbound.update", id=made, authTokenEnv="DESK_TOKEN")
    tab.open(f"inbound-form?id={made}")
    tab.submit("#inbound", authTokenEnv="")
    tab.refused("#inbound", "authTokenEnv", "Token variable: That would leave it with no token.")


def test_connect_stores_the_card_that_was_reviewed(tab, hub):
    with Fake() as slow, Fake() as quick:
        slow.on(CARD, http(200, slow.card() | {"name": "slow"}))
        secured = {"securitySchemes": {"key": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}}
        secured["securityRequirements"] = [{"schemes": {"key": {}}}]
        quick.on(CARD, http(200, quick.card() | {"name": "quick"} | secured))
        tab.open("outbound-import")
        held = tab.hold_answers()
        for count, remote in enumerate((slow, quick), 1):
            tab.field("#discover", "agentCardUrl").fill(remote.url)
            tab.press("Review")
            tab.until(lambda count=count: len(held) == count)
        for route, answer in reversed(held):
            route.fulfill(response=answer)
        tab.unroute("**/act")
        tab.shows("#review", "Its card asks for a token")
        quick.on(CARD, http(503))
        tab.submit("#connect")
        tab.shows("#toast.bad", "did not connect")
    [stored] = read(hub, "outbounds")
    assert (stored["name"], stored["agentCardUrl"]) == ("quick", quick.url)
    tab.press("Activity 1", "#top")
    tab.shows("#attention", "quick")
    hub.act("outbound.remove", id=stored["id"])


def test_what_is_sent_again_after_a_lost_answer_is_done_once(tab, hub, room):
    def twice(form, **fields):
        tab.route("**/act", lambda route: (route.fetch(), route.abort()), times=1)
        tab.submit(form, **fields)
        tab.shows(f"{form} .refusal", "did not answer")
        tab.submit(form)
        expect(tab.locator(f"{form} .refusal")).to_have_count(0)

    twice("#send", text="Once.")
    tab.shows("#history", "Once.")
    assert len(hub.http.get(f"{hub.url}/v1/history?project={room}").json()["messages"]) == 1
    tab.open("console?id=helper")
    twice("#console", text="only one run")
    tab.shows("#result-text", "only one run")
    assert len(read(hub, "tasks", taskSearch="only one run")["tasks"]) == 1
    tab.open("inbound-form")
    twice("#inbound", name="single")
    tab.shows("#toast", "done already")
    expect(tab.card("single")).to_have_count(1)
    tab.forgive("net::ERR_FAILED")


def test_a_double_click_sends_once_and_only_the_answer_box_answers(tab, hub):
    before = read(hub, "tasks")["taskTotal"]
    tab.open("console?id=helper")
    tab.field("#console", "text").fill("ask")
    tab.locator("#console button").dblclick()
    tab.shows(".asking", "Which one?")
    asking = {"id": tab.url.rpartition("=")[2]}
    tab.submit("#console", text="something else", contextId="")
    tab.shows("#result-text", "something else")
    assert (state(hub, asking), read(hub, "tasks")["taskTotal"]) == ("INPUT_REQUIRED", before + 2)

    tab.open(f"task?id={asking['id']}")
    tab.field(".asking", "text").fill("too late")
    shown = tab.field(".asking", "question").input_value()
    hub.act("task.answer", id=asking["id"], text="ask")  # another operator is first, and it asks anew
    until(lambda: state(hub, asking) == "INPUT_REQUIRED")
    late = {"action": "task.answer", "id": asking["id"], "question": shown, "text": "too late"}
    assert hub.http.post(f"{hub.url}/a2a/api", json=late, headers=hub.admin).status_code == 409
    tab.refresh()
    tab.submit(".asking", text="the blue one")
    tab.shows("main", "chat heard the blue one")


def test_a_second_token_starts_from_a_clear_form(tab, hub):
    tab.open("admin")
    tab.field("#new-token", "worker").check()
    tab.submit("#new-token form", name="first")
    secret = tab.locator("#secret pre").inner_text()
    tab.field("#new-token", "metrics").check()
    tab.submit("#new-token form", name="second")
    expect(tab.row("second").locator(".chip")).to_have_text(["Metrics"])
    expect(tab.locator("#secret pre").last).to_have_text(secret)
    tab.confirm("Revoke", tab.row("second"))
    expect(tab.row("second")).to_have_count(0)
    assert tab.evaluate("Boolean(document.activeElement.closest('#tokens'))")


def test_a_message_to_an_agent_answers_its_open_question(tab, hub):
    tab.open("mesh?project=main")
    tab.submit("#join", name="boss")
    expect(tab.field("#send", "text")).to_be_focused()
    tab.submit("#send", to="helper", text="ask")
    tab.shows("#history li:first-child", "Which one?")
    tab.submit("#send", text="this one")
    tab.shows("#history li:first-child", "chat heard this one")
    [task] = read(hub, "tasks", taskCaller="boss")["tasks"]
    tab.locator("#history li:first-child small a").first.click()
    tab.press(task["taskId"][-8:], "#tasks")
    tab.shows("#timeline", "this one")


# 2. The page says what is so.


def test_a_token_from_the_environment_is_not_said_to_be_cleared(tab):
    tab.open("inbound")
    tab.confirm("Clear token", tab.card("check"))
    tab.shows("#toast.bad", "still needs the token in A2A_INBOUND_CHECK")


def test_messages_to_the_operator_are_marked_and_wait_when_nobody_is_there(tab, hub, client, room):
    with client.join(room, "alice") as alice:
        tab.open("inbound")
        alice.send("operator", "Are you there?").wait()
        tab.shows("#unread", "1")
        tab.click("#badge")
        tab.press("Reply", "#quick")
        expect(tab.field("#quick-send", "replyTo")).to_have_value(f"{room}:1")
        expect(tab.locator("#unread")).to_have_count(0)

        hub.act("mesh.leave")
        later = alice.send("operator", "Later, then.", queue=True)
        tab.open(f"mesh?project={room}")
        tab.shows("#roster", "1 message waiting")
        tab.submit("#join")
        assert later.wait(timeout=20) == {"operator": "delivered"}


def test_deleting_a_project_says_what_goes_and_takes_no_more(tab, hub, client, project):
    def mail():
        body = {"project": project, "from": "curl", "to": "alice", "text": "Keep.", "queue": True}
        assert hub.http.post(f"{hub.url}/v1/messages", json=body, headers=hub.admin).ok

    client.join(project, "alice").close()
    until(lambda: not client.roster(project).peers)
    mail()
    tab.open(f"mesh?project={project}")
    tab.press("Delete project")
    tab.shows("#question", "1 message that waits")
    mail()
    tab.press("Delete project", "#confirm")
    tab.shows("#toast.bad", "More mail waits")
    tab.shows("#roster", "2 messages waiting")
    tab.confirm("Delete project")
    tab.shows("#toast", "Deleted")
    tab.goto(f"{tab.base}mesh?project={project}")
    tab.shows("#refused", "There is no project")
    tab.forgive("404")


def test_the_console_and_a_draft_outlast_the_hub_and_a_prune_takes_what_it_counted(
    blank, start_hub, env, tmp_path
):
    hub = start_hub(AGENTS, env=env)
    tab = blank.sign_in(hub)
    tab.submit("#join")
    tab.field("#send", "text").fill("Half a thought")
    tab.press("Inbound", "#top")
    tab.press("Test")
    tab.submit("#console", text=str(gate := tmp_path / "gate"))
    tab.shows("#result-state", "working")
    hub.crash()
    gate.touch()
    tab.shows("#result-state", "completed")
    tab.press("Timeline")
    tab.shows("#timeline", "completed")
    tab.go_back()
    tab.shows("#result-text", str(gate))
    tab.press("Mesh", "#top")
    tab.submit("#join")
    expect(tab.field("#send", "text")).to_have_value("Half a thought")

    tab.open("admin")
    tab.submit("#prune form", olderThanMs="0")
    tab.shows("#pruned", "Would remove 1 task,")
    later = hub.send("helper")
    tab.confirm("Prune")
    tab.shows("#toast", "Removed 1 task,")
    assert [one["taskId"] for one in read(hub, "tasks")["tasks"]] == [later["id"]]
    tab.forgive("net::ERR_"), tab.forgive("503")


# 3. Whatever is cut says so, and has a way to the rest.


def test_each_cut_has_a_way_to_the_rest(tab, hub):
    task = hub.send("wordy", "L" * 5000)
    hub.send("wordy", parts=[{"data": {"order": 7}}, {"raw": "AAAA", "filename": "a.bin"}])
    hub.send("wordy", "L" * 300_000)
    tab.open("activity?taskServerId=wordy")
    previews = [re.compile(r"A message of 300\.\d kB"), '{"order":7} [a.bin]', "L" * 160 + "…"]
    expect(tab.locator("td.fill")).to_have_text(previews)
    tab.open(f"task?id={task['id']}")
    tab.shows("[data-key^=artifact] .rest", "10,014 more characters")
    tab.shows("#timeline", "116 more characters")
    tab.locator("#timeline .rest a").first.click()
    tab.shows("#timeline", "end of progress")
    tab.shows("[data-key^=artifact]", "end of answer")

    with Fake() as remote:
        skills = [{"id": f"s{number}", "description": "d" * 1100 * (not number)} for number in range(230)]
        remote.on(CARD, http(200, remote.card() | {"skills": skills}))
        made = hub.act("outbound.create", name="many", agentCardUrl=remote.url)["id"]
    tab.open("outbound")
    tab.shows('[data-key="s0"]', "only the first 1,024 characters")
    tab.shows("p.rest", "30 more")
    tab.press("Show all", tab.locator("p.rest"))
    expect(tab.locator(".skills li")).to_have_count(230)
    hub.act("outbound.remove", id=made)


# 4. What was typed stays.


def test_a_draft_stays_through_pages_tabs_a_reload_and_a_slow_send(tab, hub, client, room):
    with client.join(room, "alice") as alice:
        for number in range(61):
            heavy = [File("big.bin", content=bytes(range(256)) * 12_000)] if number in (58, 59) else []
            alice.broadcast(f"number {number}.", files=heavy).wait()
    text = tab.field("#send", "text")
    text.fill("Dear all,")
    tab.refresh()
    expect(tab.locator("#history li")).to_have_count(30)
    for label, first in (("Older", 30), ("Older", 0), ("Newer", 30), ("Newer", 60)):
        tab.press(label)
        tab.shows("#history li:first-child", f"number {first}.")
        expect(text).to_have_value("Dear all,")
    tab.press("main", "#projects")
    tab.press(room, "#projects")
    tab.reload()
    expect(text).to_have_value("Dear all,")
    hub.act("mesh.join", project="main", name="operator")  # in another browser
    tab.refresh()
    tab.submit("#join")
    expect(text).to_have_value("Dear all,")

    held = tab.hold_answers()
    tab.submit("#send")
    tab.until(lambda: held)
    text.press("End"), text.press_sequentially("P.S.")
    held[0][0].fulfill(response=held[0][1])
    expect(text).to_have_value("P.S.")
    tab.shows("#history li:first-child", "Dear all,")


# 5. Things can be found.


def test_one_box_finds_an_error_id_a_short_id_a_ref_a_caller_and_words(tab, hub, client, room):
    carol = bearer(hub, "carol", inbounds=["helper", "wordy"])
    failed = hub.send("helper", "crash", headers=carol)
    said = failed["status"]["message"]["parts"][0]["text"]
    found = hub.send("helper", "Ünusual Ωords", headers=carol)
    hub.send("wordy", "no", headers=carol)
    hub.act("mesh.send", project=room, text="More ünusual ωords.")

    for text in (re.search(r"error id (\w+)", said)[1], said, failed["id"].upper()):
        tab.open("inbound")
        tab.search(text)
        tab.shows("#error", "ValueError: only for the operator")
    tab.search(f"{room}:1")
    tab.shows("#message", "More ünusual")
    tab.search("ÜNUSUAL ωords")
    expect(tab.locator("#tasks tbody tr")).to_have_text([re.compile(found["id"][-8:])])
    tab.shows("#reach", "back to the first")
    tab.shows("#messages", "More ünusual")

    tab.search("carol")
    expect(tab.locator("tbody tr")).to_have_count(3)
    tab.field("#narrow", "taskServerId").select_option("helper")
    expect(tab.locator("tbody tr")).to_have_count(2)
    tab.press("failed")
    expect(tab.locator("tbody tr")).to_have_count(1)
    filtered = tab.url
    tab.press(failed["id"][-8:])
    tab.press("← Activity")
    expect(tab.field("#narrow", "taskCaller")).to_have_value("carol")
    assert tab.url == filtered
    tab.press("Failed or rejected")
    counted = int(tab.locator('[data-key="failed"] b').inner_text())
    expect(tab.locator("tbody tr")).to_have_count(counted)
    tab.shows("tbody", "rejected")


# 6. Input is asked for, and refused, in the form's own words.


def test_a_typed_skill_gets_a_form_from_its_schema(tab):
    def field(name):
        return tab.locator(f'#console [name="data.{name}"]')

    tab.open("console?id=orders")
    assert json.loads(field("lines").get_attribute("placeholder")) == [{"sku": "", "count": 0}]
    field("order_id").fill("9007199254740993")
    field("why").fill('too "late"')
    field("how").select_option("cash")
    field("lines").fill("[{")
    tab.submit("#console")
    tab.shows("#console .refusal", "lines: This is not valid JSON.")
    expect(field("lines")).to_be_focused()
    field("lines").fill(wrong := '[{"sku": "A1", "count": "two"}]')  # which only the agent can tell
    tab.submit("#console")
    tab.refused("#console", '"data.lines"', "lines: [0].count: Expected `int`")
    field("why").focus()
    tab.refresh()
    expect(tab.locator("#console .refusal")).to_have_text("lines: [0].count: Expected `int`, got `str`.")
    expect(field("why")).to_be_focused()
    expect(field("lines")).to_have_value(wrong)
    field("lines").fill('[{"sku": "A1", "count": 2}]')
    tab.submit("#console")
    tab.shows("#result-text", '9007199254740993 too "late" cash A1 False')
    expect(tab.locator("#console .refusal, #console [aria-invalid]")).to_have_count(0)
    field("rush").select_option("true")
    tab.submit("#console")
    tab.shows("#result-text", "A1 True")


def test_a_rejected_call_keeps_its_file_and_a_missing_one_is_asked_for(tab):
    tab.open("console?id=orders&skill=attach")
    tab.submit("#console", **{'"data.day"': "2030-01-02"})
    tab.refused("#console", "attachments", "scan: Is required. Attach a file.")
    scan = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"paid"}
    tab.field("#console", "attachments").set_input_files(scan)
    tab.submit("#console", **{'"data.day"': "Monday"})
    tab.refused("#console", '"data.day"', "day: Invalid")
    tab.submit("#console", **{'"data.day"': "2030-01-03"})
    tab.shows("#result-text", "2030-01-03 a.txt")


# What needs a person, and the whole story of a task.


def test_an_approver_s_question_is_found_and_answered(tab, hub):
    task = hub.send("approve", "order 9", wait=False)
    tab.open("activity")
    tab.press("Answer", tab.locator("#attention li", has_text="Pay order 9?"))
    tab.shows(".asking", "group:finance")
    tab.shows("#logs", "checking order 9")
    tab.submit(".asking", text="yes")
    tab.shows("[data-key^=artifact]", "admin said yes")
    kinds = tab.locator("#timeline .line > .state:first-child").all_inner_texts()
    assert [one for one in kinds if one not in ("submitted", "working")] == [
        *("step", "child", "question", "answer", "output", "completed")
    ]
    tab.locator("#timeline a").click()
    tab.shows("#logs", "looks fine")
    tab.shows("#facts", task["id"][-8:])
    tab.open("activity?list=schedules")
    expect(tab.row("digest")).to_contain_text(re.compile(r"Europe/Berlin\s+Never\s+in \d+"))


def test_an_agent_with_no_worker_and_a_queue_that_falls_behind_need_a_person(start_hub, tmp_path):
    def needs():
        page = hub.http.get(f"{hub.url}/panel/activity", headers=hub.admin).text
        return re.findall(r'<li data-key="((?:unserved|behind) \w+)">', page)

    hub = start_hub(AGENTS, **hurried(tmp_path, "control.views.attention", "BEHIND_MS", 1))
    until(lambda: read(hub, "workers") and needs() == [])
    for _ in range(2):
        hub.send("helper", "/never", wait=False, contextId="one at a time")
    until(lambda: needs() == ["behind helper"])
    hub.kill()
    del hub.settings["agents"]
    hub.start()
    until(lambda: needs() == ["unserved helper"])
