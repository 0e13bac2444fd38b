"""`POST /mcp` by hand: headers, revisions, refusals, and what a second POST may do to a call."""

import json
import threading

import pytest

from tests.support.hubs import message
from tests.ways.common import (
    STRANGER,
    bearer,
    new_token,
    post_and_leave_open,
    task_of,
    unique,
    wait_for_state,
)
from tests.ways.mcp_requests import CAPABILITIES, NEWEST, SHOUT, VERSION, post, request, session, stateless


@pytest.mark.parametrize(
    ("changed_headers", "meta", "code"),
    [
        ({"Mcp-Name": "moody__chat"}, {}, -32020),
        ({"Mcp-Name": None}, {}, -32020),
        ({"Mcp-Name": "=?base64?!?="}, {}, -32020),
        ({"Mcp-Method": "tools/list"}, {}, -32020),
        ({"MCP-Protocol-Version": None}, {}, -32020),
        ({"MCP-Protocol-Version": "2025-11-25"}, {}, -32020),
        ({"MCP-Protocol-Version": "2099-01-01"}, {VERSION: "2099-01-01"}, -32022),
        ({}, {CAPABILITIES: None}, -32602),
    ],
)
def test_headers_are_checked_against_the_body(hub, changed_headers, meta, code):
    body, headers = stateless("tools/call", SHOUT)
    body["params"]["_meta"] |= meta
    answer = post(hub, body, headers | changed_headers)
    assert (answer.status_code, answer.json()["id"], answer.json()["error"]["code"]) == (400, 1, code)
    assert code != -32022 or NEWEST in answer.json()["error"]["data"]["supported"]


def test_a_name_may_come_in_base64(hub):
    body, headers = stateless("tools/call", SHOUT)
    result = post(hub, body, headers | {"Mcp-Name": "=?base64?c2hvdXRfX2NoYXQ=?="}).json()["result"]
    assert (result["resultType"], result["content"]) == ("complete", [{"type": "text", "text": "HI"}])


@pytest.mark.parametrize(
    ("asked", "agreed"), [("2025-03-26",) * 2, ("2025-06-18",) * 2, ("2024-11-05", "2025-11-25")]
)
def test_each_revision_of_2025(hub, asked, agreed):
    headers = session(hub, asked)
    assert headers["MCP-Protocol-Version"] == agreed
    notified = post(hub, {"jsonrpc": "2.0", "method": "notifications/initialized"}, headers)
    assert (notified.status_code, notified.content) == (202, b"")
    assert post(hub, request("ping"), headers).json() == {"jsonrpc": "2.0", "id": 1, "result": {}}
    assert post(hub, request("tools/call", SHOUT), headers).json()["result"]["content"][0]["text"] == "HI"


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ([request("ping")], 400, -32600),
        (request("ping", id=None), 400, -32600),
        (request("ping", id=1.5), 400, -32600),
        (request("ping", jsonrpc="1.0"), 400, -32600),
        (request(["ping"]), 400, -32600),
        (request("ping", ["a"]), 400, -32602),
        (request("resources/list"), 200, -32601),
        (request("tools/call", {"name": 5}), 200, -32602),
        (request("tools/call", SHOUT | {"arguments": "hi"}), 200, -32602),
    ],
)
def test_bad_messages_get_json_rpc_errors(hub, body, status, code):
    answer = post(hub, body)
    assert (answer.status_code, answer.json()["error"]["code"]) == (status, code)


def test_what_the_transport_refuses(hub):
    url, (body, headers) = f"{hub.url}/mcp", stateless("tools/list")
    assert [hub.http.request(verb, url).status_code for verb in ("GET", "DELETE")] == [405, 405]
    assert (
        hub.http.post(url, data="{", headers={"Content-Type": "application/json"}).json()["error"]["code"]
        == -32700
    )
    assert post(hub, *stateless("resources/list")).status_code == 404
    assert post(hub, body, headers | hub.admin | {"Origin": "https://example.com"}).status_code == 403
    assert post(hub, body, headers | {"Origin": hub.url}).status_code == 200
    for unknown in (STRANGER, bearer("wrong")):
        refused = post(hub, body, headers | unknown)
        assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_the_mesh_tools_are_under_the_checks_of_a_join(hub):
    body, headers = stateless("tools/list")
    tied = bearer(new_token(hub, projects=["main"], member="tied")) | STRANGER
    elsewhere = bearer(new_token(hub, inbounds=["shout"])) | STRANGER
    for query, caller, status in [
        ("project=main&as=tied", tied, 200),
        ("project=main&as=other", tied, 403),
        ("project=main&as=tied", {}, 403),
        ("project=main&as=other", elsewhere, 403),
        ("project=main&as=shout", {}, 409),
        ("project=nowhere&as=other", {}, 404),
        ("project=main&as=two%20words", {}, 400),
        ("project=main", {}, 400),
    ]:
        answer = post(hub, body, headers | caller, f"?{query}")
        assert answer.status_code == status, (query, answer.text)


def test_a_repeated_answer_does_not_answer_the_next_question(hub):
    def call(**more):
        params = {"name": "moody__chat", "arguments": {"prompt": "ask"}} | more
        return post(hub, *stateless("tools/call", params, {"elicitation": {"form": {}}})).json()

    def answering(asked, text):
        responses = {"answer": {"action": "accept", "content": {"answer": text}}}
        return {"requestState": asked["result"]["requestState"], "inputResponses": responses}

    answer = answering(call(), "ask")
    second, repeated = call(**answer), call(**answer)
    task_id = json.loads(answer["requestState"])[0]
    history = hub.rpc("moody", "GetTask", {"id": task_id})["result"]["history"]
    assert (repeated["result"]["resultType"], len(history)) == ("input_required", 3)
    assert call(**answering(second, "this"))["result"]["content"][0]["text"] == "You said this."
    assert call(requestState=5)["result"]["isError"]


def test_in_2025_only_its_own_sessions_notification_cancels_a_call(hub):
    mine, theirs, text = session(hub), session(hub), unique()
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    body = request("tools/call", {"name": "hang__chat", "arguments": {"prompt": text}})
    with post_and_leave_open(hub, "/mcp", body, mine):
        wait_for_state(hub, "hang", text, "WORKING")
    body, headers = stateless(
        "tools/call", {"name": "hang__chat", "arguments": {"prompt": (later := unique())}}
    )
    with post_and_leave_open(hub, "/mcp", body, headers):
        wait_for_state(hub, "hang", later, "WORKING")
    for other in (theirs, mine | bearer(new_token(hub, inbounds=["hang"]))):
        assert post(hub, cancel, other).status_code == 202
    wait_for_state(hub, "hang", later, "CANCELED")  # in 2026 hanging up does
    assert task_of(hub, "hang", text)["status"]["state"] == "TASK_STATE_WORKING"
    post(hub, cancel, mine)
    wait_for_state(hub, "hang", text, "CANCELED")


def test_a_stranger_who_knows_the_session_cannot_cancel_a_trusted_callers_call(hub):
    public = hub.act("inbound.create", name=unique(), preset="shout", public=True)["id"]
    mine, text = session(hub) | {"Authorization": ""}, unique()
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    body = request("tools/call", {"name": "hang__chat", "arguments": {"prompt": text}})
    body["params"]["_meta"] = {"progressToken": 1}
    try:
        with post(hub, body, mine, stream=True) as answer:
            assert post(hub, cancel, mine | STRANGER).status_code == 202
            hub.rpc("release", "SendMessage", {"message": message(text)})
            assert "released" in answer.text
    finally:
        hub.act("inbound.remove", id=public)


def test_many_callers_each_get_their_own_result(hub):
    results = {}

    def call(number):
        body, headers = stateless(
            "tools/call", {"name": "shout__chat", "arguments": {"prompt": f"n{number}"}}
        )
        results[number] = post(hub, body, headers).json()["result"]["content"][0]["text"]

    threads = [threading.Thread(target=call, args=(number,)) for number in range(40)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert results == {number: f"N{number}" for number in range(40)}
