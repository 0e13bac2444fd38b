"""MCP over HTTP, with the official JavaScript clients: version 2 in both revisions, and version 1."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.hubs import clean_env, need, unavailable
from tests.support.peers import INSTALLED
from tests.ways.common import unique, wait_for_state


@pytest.mark.parametrize(
    ("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25"), ("v1", "2025-11-25")]
)
def test_it_lists_calls_follows_answers_and_cancels(hub, mode, version):
    if not (INSTALLED / "node_modules" / "@modelcontextprotocol").exists():
        unavailable("the JavaScript MCP clients are not installed: run tests/peers/install.sh")
    text, env = unique(), clean_env(NODE_PATH=str(INSTALLED / "node_modules"))
    command = [
        need("node"),
        Path(__file__).with_name("mcp_client.cjs"),
        f"{hub.url}/mcp",
        hub.token,
        mode,
        text,
    ]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        report = json.loads(client.stdout.readline())
        wait_for_state(hub, "hang", text, "CANCELED")
    assert client.returncode == 0
    assert {"shout__chat", "orders__size"} < set(report.pop("tools"))
    assert report == {
        "version": version,
        "progress": ["Counting.", "0 ", "1 "],
        "counted": [{"type": "text", "text": "0 1 "}],
        "asked": ["Refund 500?"],
        "refund": {"order_id": 7, "amount": "500"},
        "receipts": {"result": [{"order_id": 1, "amount": "1"}]},
        "unknown": -32602,
        "cancelled": True,
    }
