"""Tokens that expire, have a rate, belong to groups, only answer, or own a mesh name."""

import json
import re
import subprocess

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.access.common import told
from tests.gateway.caller import Caller, attempt, new_token, publish, read, session, text
from tests.support.hubs import MESHGATE, until


def join(hub, project, name, token=None):
    """The socket, and the hub's first frame."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    socket = connect(f"{hub.ws_url}/v1/connect", additional_headers=headers, proxy=None, legacy=True)
    hello = {"type": "hello", "protocolVersion": 3, "project": project, "name": name, "features": ["mailbox"]}
    socket.send(json.dumps(hello))
    return socket, json.loads(socket.recv(20))


def post(hub, project, name, token=None, **fields):
    body = {"project": project, "from": name, "text": "approved"} | fields
    return session(token=token).post(f"{hub.url}/v1/messages", json=body)


def test_the_command_makes_and_lists_a_token_with_every_option(hub):
    options = ["--expires", "90d", "--rpm", "50", "--as", "lee", "--group", "finance", "--group", "staff"]
    made = hub.cli("token", "create", "lee", "--inbound", "who", "--project", "main", *options)
    seen = told(Caller(hub, "who", token=made.stdout.strip()))
    assert (seen["name"], seen["groups"], seen["claims"]) == ("lee", ["finance", "staff"], {})
    assert "expires at" in made.stderr
    assert "group finance, group staff, as lee, 50 a minute" in hub.cli("token", "list").stdout


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"groups": ["finance"]}, "inbounds"),
        ({"answer": True, "tools": True}, "answer"),
        ({"inbounds": ["nobody"]}, "inbounds"),
        ({"projects": ["a b"]}, "projects"),
        ({"tools": True, "member": "dana"}, "member"),
        ({"projects": ["main"], "member": "who"}, "member"),  # an agent is there under that name
        ({"tools": True, "expiresInMs": 0}, "expiresInMs"),
        ({"tools": True, "rpm": -1}, "rpm"),
    ],
)
def test_a_wrong_token_is_refused_by_its_field(hub, fields, field):
    assert attempt(hub, "token.create", name="wrong", **fields).json()["field"] == field


def test_a_token_for_a_project_still_to_come_is_made_with_a_warning(hub):
    answer = hub.act("token.create", name="early", projects=["mian"])
    assert answer["warning"] and "Did you mean 'main'" in answer["message"]


def test_an_expired_token_is_refused_even_from_loopback_and_its_socket_closes(hub, project):
    token = new_token(hub, projects=[project], inbounds=["who"], expiresInMs=2000)
    socket, first = join(hub, project, "brief", token)
    with socket, pytest.raises(ConnectionClosed):
        assert first["type"] == "claimed"
        socket.recv(20)
    for path in ("/a2a/who/tasks", f"/v1/peers?project={project}", "/v1/tools"):
        answer = session(token=token).get(hub.url + path)
        assert (answer.status_code, "expired at" in answer.text) == (401, True)


def test_a_token_that_answers_can_do_nothing_else(hub):
    http = session(token=new_token(hub, answer=True))
    paths = (
        f"/a2a/{publish(hub, 'who', public=True).id}/tasks",
        "/a2a/who/tasks",
        "/v1/peers?project=main",
        "/metrics",
    )
    assert {http.get(hub.url + path).status_code for path in paths} == {403}
    assert http.post(f"{hub.url}/v1/files?name=a", data=b"a").status_code in (401, 403)
    assert http.get(f"{hub.url}/a2a").json() == {"agents": []}
    assert http.get(f"{hub.url}/v1/questions").json() == {"questions": []}


def test_by_default_only_strangers_and_tokens_with_their_own_rate_are_limited(hub):
    public = publish(hub, "who", public=True)
    callers = {
        "trusted": public.other(source="127.0.5.1"),
        "token": public.other(token=new_token(hub, inbounds=[public.id])),
        "own token": publish(hub, "who", token="own"),
        "rated": public.other(token=new_token(hub, inbounds=[public.id], rpm=7)),
        "stranger": public.other(source="127.0.5.2", headers={"Via": "1.1 proxy"}),
    }
    served = {
        name: sum(
            caller.request("GetTask", {"id": "t"}).json()["error"]["code"] == -32001 for _ in range(130)
        )
        for name, caller in callers.items()
    }
    assert served == {"trusted": 130, "token": 130, "own token": 130, "rated": 7, "stranger": 120}


def test_an_inbounds_own_token_is_no_stranger_at_the_models_and_mcp(hub):
    inbound = publish(hub, "who", token="its-own").id
    http, ping = session("127.0.5.4", "its-own"), {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert {http.post(f"{hub.url}/mcp", json=ping).status_code for _ in range(121)} == {200}
    assert [one["id"] for one in http.get(f"{hub.url}/v1/models").json()["data"]] == [inbound]
    large = {"model": inbound, "messages": [{"role": "user", "content": "x" * 100_000}]}
    assert http.post(f"{hub.url}/v1/chat/completions", json=large).status_code == 200


ROUTES = [
    ("GET", "/a2a"),
    ("GET", "/a2a/who/tasks"),
    ("GET", "/a2a/api"),
    ("GET", "/metrics"),
    ("GET", "/v1/meta"),
    ("GET", "/v1/history?project=main"),
    ("GET", "/v1/connect"),
    ("GET", "/v1/worker"),
    ("GET", "/v1/tools"),
    ("GET", "/v1/questions"),
    ("GET", "/v1/models"),
    ("GET", f"/v1/files/{'0' * 40}"),
    ("POST", "/v1/files?name=a"),
    ("POST", "/v1/messages"),
    ("POST", "/v1/chat/completions"),
    ("POST", "/mcp"),
    ("POST", "/api/projects.list"),
]


def test_refused_tokens_share_one_limit_on_every_route(hub):
    http, body = (
        session("127.0.5.3", "guess"),
        {"model": "who", "messages": [{"role": "user", "content": "hi"}]},
    )

    def statuses(routes):
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
        return [
            http.request(
                verb,
                hub.url + path,
                json=body if verb == "POST" else None,
                headers=upgrade if path in ("/v1/connect", "/v1/worker") else {},
            ).status_code
            for verb, path in routes
        ]

    assert statuses((ROUTES * 120)[:120]) == [401] * 120
    assert dict(zip(ROUTES, statuses(ROUTES), strict=True)) == dict.fromkeys(ROUTES, 429)
    assert session("127.0.5.3", hub.token).get(f"{hub.url}/a2a/who/tasks").ok
    assert len(read(hub, "audit", caller="127.0.5.3", kind="auth.failure")) > 50


def test_each_message_records_the_credential_that_sent_it(hub, project):
    token = hub.act("token.create", name="ci", projects=[project])["token"]
    for credential in (token, hub.token, None):
        assert post(hub, project, "dana", credential).ok
    socket, _ = join(hub, project, "dana", token)
    with socket:
        payload = {"encoding": "identity", "data": "hi", "uncompressedBytes": 2}
        ids = {"requestId": "r", "messageId": f"m-{project}"}
        socket.send(
            json.dumps(
                {"type": "message", "target": {"type": "project"}, "payload": payload, "attachments": []}
                | ids
            )
        )
        assert json.loads(socket.recv(20))["type"] == "accepted"
    listed = json.loads(hub.cli("history", project, "--json").stdout)
    assert [one["credential"] for one in listed] == [
        "token:ci",
        "admin",
        "address:127.0.0.1",
        "token:ci",
    ]


def test_a_tied_name_and_its_mailbox_are_that_tokens_alone(hub, project):
    own = hub.act("token.create", name="kim", projects=[project], member="kim")["token"]
    others = (new_token(hub, projects=[project]), hub.token, None)
    join(hub, project, "kim", own)[0].close()
    until(lambda: not hub.http.get(f"{hub.url}/v1/peers?project={project}").json()["peers"])
    assert post(hub, project, "boss", to="kim", queue=True).ok
    for name, token in [*(("kim", other) for other in others), ("someone", own)]:
        assert post(hub, project, name, token).status_code == 403
        socket, first = join(hub, project, name, token)
        socket.close()
        assert (first["type"], first["code"]) == ("error", "claim_rejected")
    assert attempt(hub, "token.create", name="kim2", projects=[project], member="kim").status_code == 409
    socket, _ = join(hub, project, "kim", own)
    with socket:
        assert json.loads(socket.recv(20))["message"]["payload"]["data"] == "approved"
    hub.act("token.revoke", name="kim")
    until(lambda: post(hub, project, "kim").ok)


SAM = """
from meshgate import agent

@agent(project="main")
def sam(turn):
    try:
        if turn.text == "ask":
            turn.ask("pat", "approved", timeout=5)
        turn.tools["a2a_message"](target={"type": "project"}, text="approved")
    except Exception as error:
        return str(error)
"""


def test_an_agent_cannot_take_a_tied_name_either(hub):
    hub.act("token.create", name="sam", projects=["main"], member="sam")
    (hub.folder / "sam.py").write_text(SAM)
    with subprocess.Popen([*MESHGATE, "worker", "sam.py"], cwd=hub.folder, env=hub.env) as worker:
        try:
            until(lambda: len(read(hub, "workers")) == 2, 60)
            assert "has the name 'sam'" in text(Caller(hub, "sam").send())
            with join(hub, "main", "pat")[0]:
                assert re.search("tied to a token|has the name 'sam'", text(Caller(hub, "sam").send("ask")))
            assert hub.http.get(f"{hub.url}/v1/history?project=main&from=sam").json()["messages"] == []
            peers = hub.http.get(f"{hub.url}/v1/peers?project=main").json()["peers"]
            assert "sam" not in [one["name"] for one in peers]
        finally:
            worker.terminate()
