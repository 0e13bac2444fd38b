import re
import subprocess
import sys

import requests
from prometheus_client.parser import text_string_to_metric_families

from meshgate import Hub
from tests.control.common import hanging
from tests.support.hubs import ROOT


def scrape(hub, token):
    answer = requests.get(f"{hub.url}/metrics", headers={"Authorization": f"Bearer {token}"})
    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    return {
        " ".join([sample.name, *filter(None, sample.labels.values())]): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }


def test_it_needs_its_scope(hub):
    other = hub.act("token.create", name="other", tools=True)["token"]
    assert requests.get(f"{hub.url}/metrics").status_code == 401
    assert requests.get(f"{hub.url}/metrics", headers={"Authorization": f"Bearer {other}"}).status_code == 403


def test_a_hub_that_is_not_scraped_does_not_load_the_library():
    code = "import sys, meshgate.web.app; sys.exit('prometheus_client' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_figures(hub):
    for inbound in ("echo", "echo", "crash"):
        hub.send(inbound)
    hanging(hub)
    hub.act("outbound.create", name="gone", agentCardUrl=f"{hub.url}/a2a/gone/agent-card.json")
    with Hub(hub.url).join("main", "alice") as me:
        me.ask("echo", "hi")
        found = scrape(hub, hub.act("token.create", name="prometheus", metrics=True)["token"])
    expected = {
        "meshgate_requests_total echo": 2,
        "meshgate_turns_total echo completed": 2,
        "meshgate_turns_total crash failed": 1,
        "meshgate_turn_seconds_count echo": 2,
        "meshgate_turn_seconds_bucket echo +Inf": 2,
        "meshgate_queue_depth hang": 0,
        "meshgate_abandoned_turns": 0,
        "meshgate_tasks completed": 3,
        "meshgate_tasks working": 1,
        "meshgate_active_tasks running hang": 1,
        "meshgate_workers echo": 1,
        "meshgate_mesh_members main": 4,
        "meshgate_mesh_messages_total main": 2,
        "meshgate_storage_up": 1,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert [value for key, value in found.items() if key.startswith("meshgate_outbound_up")] == [0]
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    names = {re.sub("_(sum|count|bucket)$", "", key.split()[0]) for key in found}
    assert [name for name in names if name.startswith("meshgate_") and f"`{name}`" not in manual] == []
