"""Chat Completions and MCP on hubs that are set up otherwise: limits, an issuer, and several hubs."""

import contextlib
import json
import sqlite3

import requests

from tests.support.hubs import free_port
from tests.support.servers import Redis
from tests.ways.common import AGENTS, STRANGER, bearer, new_token, post_and_leave_open, unique, wait_for_state
from tests.ways.mcp_requests import SHOUT, post, request, session, stateless

PAGE = "https://chat.example.com"


def chat(hub, model, text="hi", headers=None):
    body = {"model": model, "messages": [{"role": "user", "content": text}]}
    return requests.post(f"{hub.url}/v1/chat/completions", json=body, headers=headers, timeout=60)


def test_rates_queues_pages_and_the_issuer_hold_for_both(start_hub):
    issuer = {"oidc_issuer": f"http://127.0.0.1:{free_port()}", "oidc_audience": "hub"}
    hub = start_hub(AGENTS, max_concurrent_tasks=1, max_queued_tasks=1, cors_origins=[PAGE], **issuer)
    body, headers = stateless("tools/call", SHOUT)

    challenge = post(hub, body, headers | STRANGER).headers["WWW-Authenticate"]
    document = f"{hub.url}/.well-known/oauth-protected-resource/mcp"
    assert challenge == f'Bearer resource_metadata="{document}"'
    assert hub.http.get(document).json()["authorization_servers"] == [issuer["oidc_issuer"]]

    from_page = post(hub, body, headers | hub.admin | {"Origin": PAGE})
    assert (from_page.status_code, from_page.headers["Access-Control-Allow-Origin"]) == (200, PAGE)

    slow = bearer(new_token(hub, inbounds=["shout"], rpm=2))
    answers = [chat(hub, "shout", headers=slow), post(hub, body, headers | slow)]
    answers += [chat(hub, "shout", headers=slow), post(hub, body, headers | slow)]
    assert [answer.status_code for answer in answers] == [200, 200, 429, 429]
    assert answers[2].json()["error"]["type"] == "rate_limit_error" and answers[3].headers["Retry-After"]

    with contextlib.ExitStack() as waiting:
        for state in ("WORKING", "SUBMITTED"):
            hanging = {"model": "hang", "messages": [{"role": "user", "content": (text := unique())}]}
            waiting.enter_context(post_and_leave_open(hub, "/v1/chat/completions", hanging))
            wait_for_state(hub, "hang", text, state)
        body, headers = stateless("tools/call", SHOUT | {"name": "hang__chat"})
        for full in (chat(hub, "hang", headers=hub.admin), post(hub, body, headers | hub.admin)):
            assert full.status_code == 429 and "Retry-After" in full.headers
            assert "X-Should-Retry" not in full.headers  # nothing was stored, so it may be sent again
    wait_for_state(hub, "hang", text, "CANCELED")

    hub.act("inbound.update", id="shout", public=True)
    assert chat(hub, "shout", headers=STRANGER).json()["choices"][0]["message"]["content"] == "HI"
    body, headers = stateless("tools/list")
    statuses = [post(hub, body, headers | STRANGER).status_code for _ in range(121)]
    assert (statuses[0], statuses[-1]) == (200, 429)


def test_a_stored_inbound_keeps_the_path(start_hub):
    hub = start_hub(AGENTS)
    hub.send("shout")
    hub.stop()
    with contextlib.closing(sqlite3.connect(hub.home / "meshgate.sqlite")) as database, database:
        assert database.execute("UPDATE inbound SET path = '/mcp' WHERE id = 'shout'").rowcount == 1
    hub.start()
    hub.act("inbound.update", id="shout", description="Still here.")
    assert post(hub, request("ListTasks")).json()["result"]["totalSize"] == 1
    answer = hub.http.post(f"{hub.url}/v1/mcp", json=request("tools/call", SHOUT))
    assert answer.json()["result"]["content"][0]["text"] == "HI"


def test_a_client_of_2025_may_answer_and_cancel_at_another_hub(start_hub, postgres):
    with Redis() as redis:
        shared = {"storage": postgres.new_database(), "redis_url": redis.url}
        first, second = start_hub(AGENTS, **shared), start_hub(**shared)
        headers = session(first, elicitation={})
        at_second = headers | second.admin

        asking = request("tools/call", {"name": "moody__chat", "arguments": {"prompt": "ask"}})
        with post(first, asking, headers, stream=True) as answer:
            events = (json.loads(line[5:]) for line in answer.iter_lines(None) if line.startswith(b"data:"))
            accepted = {"action": "accept", "content": {"answer": "this"}}
            response = {"jsonrpc": "2.0", "id": next(events)["id"], "result": accepted}
            assert post(second, response, at_second).status_code == 202
            assert next(events)["result"]["content"][0]["text"] == "You said this."

        hanging = request("tools/call", {"name": "hang__chat", "arguments": {"prompt": (text := unique())}})
        with post_and_leave_open(first, "/mcp", hanging, headers):
            wait_for_state(first, "hang", text, "WORKING")
            post(
                second,
                {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}},
                at_second,
            )
            wait_for_state(first, "hang", text, "CANCELED")
