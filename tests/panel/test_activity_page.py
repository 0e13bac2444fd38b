import re

from playwright.sync_api import expect

from tests.panel.common import MARKUP, read


def test_counters_chart_and_pages_of_tasks(tab, hub):
    tab.open("activity")
    failed = hub.send("helper", "crash")["id"]
    for number in range(52):
        hub.send("helper", f"number {number}")
    metrics = read(hub, "metrics")
    expect(tab.locator('[data-key="tasks"] b')).to_have_text(str(metrics["tasks"]["created"]))
    expect(tab.locator('[data-key="failed"] b')).to_have_text("1")
    expect(tab.locator("#chart")).to_have_accessible_name(re.compile(f"^{metrics['tasks']['created']} tasks"))
    expect(tab.locator("#chart rect.failed")).to_have_count(1)
    tab.shows("tbody tr:first-child", "number 51")
    expect(tab.locator("tbody tr")).to_have_count(50)
    tab.press("Older")
    expect(tab.row(failed)).to_be_visible()
    tab.press("Newer")
    tab.press("Failed or rejected")
    expect(tab.locator("tbody tr")).to_have_count(1)
    tab.press(failed[-8:])
    expect(tab.locator("#timeline .state")).to_have_text(["submitted", "working", "failed"])
    tab.shows("#error", "ValueError: only for the operator")

    tab.open("activity?list=audit")
    expect(tab.locator("tbody tr")).to_have_count(20)
    tab.shows("tbody tr:first-child", "task.settled")
    tab.press("Workers")
    tab.shows("#workers", "helper 0/32")


def test_tasks_are_canceled_from_the_list_and_from_their_page(tab, hub):
    first, second = (hub.send("helper", "/never", wait=False)["id"] for _ in range(2))
    tab.open("activity")
    tab.confirm("Cancel", tab.row(first))
    expect(tab.row(first)).to_contain_text("canceled")
    tab.press(second[-8:])
    tab.confirm("Cancel task")
    tab.shows("#timeline", "canceled")
    assert {read(hub, "task", id=one)["state"] for one in (first, second)} == {"TASK_STATE_CANCELED"}


def test_a_session_is_read_canceled_and_closed(tab, hub):
    context = "a&b <c>"
    hub.send("helper", MARKUP + "\u202e", contextId=context)
    running = hub.send("helper", "/never", wait=False, contextId=context)["id"]
    tab.open("activity")
    tab.press("Sessions")
    row = tab.locator("tbody tr", has_text=context)
    expect(row).to_contain_text("running")
    tab.confirm("Cancel", row)
    expect(row).to_contain_text("idle · live")
    assert read(hub, "task", id=running)["state"] == "TASK_STATE_CANCELED"
    tab.confirm("Close", row)
    expect(row).not_to_contain_text("live")
    tab.press(context)
    expect(tab.locator(".user .text").first).to_have_text(MARKUP + "\\u202e")
    expect(tab.locator(".assistant .text").first).to_contain_text(f"chat heard {MARKUP}")
    tab.confirm("Close")
    tab.shows("#toast", "closed the session")


def test_a_caller_is_closed(tab, hub):
    token = hub.act("token.create", name="partner", inbounds=["helper"])["token"]
    task = hub.send("helper", "/never", wait=False, headers={"Authorization": f"Bearer {token}"})["id"]
    tab.open("activity?list=callers")
    expect(tab.row("partner")).to_contain_text("1 active")
    tab.confirm("Close", tab.row("partner"))
    expect(tab.row("partner")).to_have_count(0)
    assert read(hub, "task", id=task)["state"] == "TASK_STATE_CANCELED"


def test_a_huge_task_makes_a_small_page(hub):
    task = hub.send("helper", "x" * 3_000_000)
    for path in ("activity", f"task?id={task['id']}", f"session?contextId={task['contextId']}"):
        response = hub.http.get(f"{hub.url}/panel/{path}", headers=hub.admin)
        assert response.ok and len(response.content) < 200_000
