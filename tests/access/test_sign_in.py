"""JWTs from a real OpenID provider."""

import signal
import time
import uuid

import grpc
import jwt
import pytest
from a2a.types.a2a_pb2_grpc import A2AServiceStub

from meshgate.gateway.access.issuer import _groups
from tests.access.common import AGENTS, told
from tests.access.provider import AUDIENCE, Provider, new_key
from tests.gateway.caller import BINDINGS, Caller, attempt, ids, publish, read, refused, session, text
from tests.grpc_binding.conftest import saying, target
from tests.support.hubs import RunningHub, free_port, until


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="module")
def hub(tmp_path_factory, provider):
    with RunningHub(
        tmp_path_factory.mktemp("oidc"), AGENTS, grpc_port=free_port(), **provider.settings
    ) as running:
        yield running


@pytest.fixture(scope="module")
def anyone(hub):
    return publish(hub, "who", allow=["*"])


def status(caller, token):
    return caller.other(token=token).request("ListTasks").status_code


@pytest.mark.parametrize("binding", BINDINGS)
def test_the_agent_learns_who_has_signed_in(hub, provider, binding):
    inbound = publish(hub, "who", binding, allow=["group:finance"])
    seen = told(inbound.other(token=provider.sign_in("ada+finance+staff")))
    assert (seen["id"], seen["name"], seen["groups"]) == (
        "user:ada+finance+staff",
        "ada",
        ["finance", "staff"],
    )
    assert (seen["claims"]["iss"], seen["claims"]["aud"]) == (provider.url, AUDIENCE)
    [entry] = read(hub, "audit", caller="ada", serverId=inbound.id, kind="inbound.request")
    assert (entry["credential"], entry["method"]) == ("user:ada+finance+staff", "SendMessage")


@pytest.mark.parametrize(
    ("fields", "admitted"),
    [
        ({}, ""),
        ({"allow": ["user:ada"]}, "ada"),
        ({"allow": ["group:finance", "user:bo"]}, "bo cy"),
        ({"allow": ["*"]}, "ada bo cy"),
        ({"allow": ["user:ada"], "token": "own"}, "ada"),
        ({"public": True}, "ada bo cy"),
        ({"public": True, "token": "own"}, ""),
    ],
)
def test_allow_says_who_may_call_even_from_loopback(hub, provider, fields, admitted):
    inbound = publish(hub, "who", **fields)
    for name, roles in {"ada": [], "bo": ["user:ada", "*"], "cy": ["finance"]}.items():
        token = provider.made(sub=name, preferred_username="ada", realm_access={"roles": roles})
        assert status(inbound, token) == (200 if name in admitted else 403)
        listed = session(token=token).get(f"{hub.url}/a2a").json()["agents"]
        assert (inbound.id in [one["id"] for one in listed]) == (name in admitted)


def test_a_jwt_works_on_every_way_in(hub, anyone, provider):
    chat = {"model": anyone.id, "messages": [{"role": "user", "content": "hi"}]}
    tool = {"name": f"{anyone.id}__chat", "arguments": {"prompt": "hi"}}
    posts = {
        "/v1/chat/completions": chat,
        "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool},
    }
    token, accept = provider.made(sub="every-way"), {"Accept": "application/json, text/event-stream"}
    http, late = (session(token=one, headers=accept) for one in (token, provider.made(exp=1)))
    for path, body in posts.items():
        assert "user:every-way" in http.post(hub.url + path, json=body).text
        refusal = late.post(hub.url + path, json=body)
        assert (refusal.status_code, "expired" in refusal.text) == (401, True)
    metadata = f"{hub.url}/.well-known/oauth-protected-resource/mcp"
    assert refusal.headers["WWW-Authenticate"] == f'Bearer resource_metadata="{metadata}"'
    with grpc.insecure_channel(target(hub)) as channel:
        sent = saying("hi", anyone.id)
        answer = A2AServiceStub(channel).SendMessage(sent, metadata=[("authorization", f"Bearer {token}")])
    assert "user:every-way" in str(answer)
    url = http.post(f"{hub.url}/v1/files?name=a", data=b"mine").json()["url"]
    assert (http.get(url).content, session(token=provider.made()).get(url).status_code) == (b"mine", 404)


@pytest.mark.parametrize("to", ["user:cy", "group:finance"])
def test_a_signed_in_user_answers_a_question_put_to_them(hub, provider, to):
    caller = Caller(hub, "refund")
    task = caller.send(to, wait=False)
    cy = session(token=provider.made(sub="cy", realm_access={"roles": ["finance"]}))
    [question] = until(lambda: cy.get(f"{hub.url}/v1/questions").json()["questions"])
    url, other = f"{hub.url}/v1/questions/{question['id']}", session(token=provider.made(sub="bo", name="cy"))
    assert [one.post(url, json={"text": "yes"}).status_code for one in (other, cy)] == [404, 200]
    assert text(caller.once(task, "COMPLETED")) == "user:cy"


def test_a_wrong_entry_in_allow_is_refused(hub):
    answer = attempt(hub, "inbound.update", id="who", allow=["finance"]).json()
    assert (answer["field"], "group:<name>" in answer["message"]) == ("allow", True)


def test_a_jwt_opens_nothing_but_agents(hub, provider):
    http = session(token=provider.made(sub="admin", preferred_username="admin"))
    paths = ("/v1/history?project=main", "/v1/tools", "/metrics", "/a2a/api")
    assert [http.get(hub.url + path).status_code for path in paths] == [403, 403, 403, 401]


def test_each_user_has_their_own_tasks_and_conversations(anyone, provider):
    ada, again, bo = (anyone.other(token=provider.made(sub=sub)) for sub in ("own-1", "own-1", "own-2"))
    task = ada.send(contextId="1")
    assert (ids(again.list()), ids(bo.list())) == ([task["id"]], [])
    with refused("TASK_NOT_FOUND"):
        bo.get(task)
    assert told(ada, contextId="1")["session"] == told(again, contextId="1")["session"]
    assert told(ada, contextId="1")["session"] != told(bo, contextId="1")["session"]


BAD = {
    "expired": ({"exp": 1}, "expired"),
    "no exp": ({"exp": None}, "exp"),
    "exp as text": ({"exp": "never"}, "exp"),
    "exp is NaN": ({"exp": float("nan")}, "not a signed JWT"),
    "early": ({"nbf": time.time() + 3600}, "not valid yet"),
    "no aud": ({"aud": None}, "aud"),
    "another aud": ({"aud": [f"{AUDIENCE}.other.example"]}, "not meant for this hub"),
    "aud within": ({"aud": f"{AUDIENCE}/more"}, "not meant for this hub"),
    "no sub": ({"sub": None}, "sub"),
    "empty sub": ({"sub": ""}, "sub"),
    "NUL in sub": ({"sub": "a\0"}, "sub"),
    "cut emoji": ({"name": "\ud83d"}, "not a signed JWT"),
    "another iss": ({"iss": "https://other.example/\r\n<b>"}, "its issuer is 'https://other.example/"),
    "unsigned": ({"algorithm": "none"}, "not signed by a key"),
    "shared secret": ({"algorithm": "HS256", "key": "k" * 32}, "not signed by a key"),
    "critical header": ({"header": {"crit": ["x"], "x": 1}}, "JWT"),
}


@pytest.mark.parametrize(("changes", "why"), BAD.values(), ids=BAD)
def test_a_bad_jwt_gets_401_and_a_reason(hub, anyone, provider, changes, why):
    token = provider.made(**changes)
    answer = anyone.other(token=token).request("ListTasks")
    assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    message = answer.json()["error"]["message"]
    assert why in message and message.isprintable()
    assert token.split(".")[1] not in answer.text + hub.log


def test_only_the_exact_issuer_and_its_own_key_will_do(anyone, provider):
    other = jwt.PyJWK(new_key(), "RS256")
    head, _, signature = provider.made().split(".")
    for token in (
        provider.made(iss=f"{provider.url}/"),
        provider.made(key=other.key),
        f"{head}.{provider.made(sub='bo').split('.')[1]}.{signature}",
        "a.b.c",
        "..",
    ):
        assert status(anyone, token) == 401
    fine = provider.made(aud=["other", AUDIENCE], nbf=time.time() + 20, header={"nonce": "n" * 600})
    assert status(anyone, fine) == 200


def test_a_jwt_that_was_accepted_is_refused_once_it_expires(anyone, provider):
    token = provider.made(exp=(expiry := time.time() + 1.5))
    assert status(anyone, token) == 200 or time.time() > expiry
    until(lambda: time.time() > expiry)
    assert status(anyone, token) == 401


@pytest.mark.parametrize(
    ("claim", "claims", "groups"),
    [
        ("groups", {"groups": ["a", 1, "b"]}, ["a", "b"]),
        ("groups", {"groups": "one group"}, ["one group"]),
        ("https://example.com/roles", {"https://example.com/roles": ["a"]}, ["a"]),
        ("realm_access.roles", {"realm_access": ["a"]}, []),
        ("groups", {}, []),
    ],
)
def test_groups_are_found_where_issuers_put_them(claim, claims, groups):
    assert _groups(claims, claim) == groups


def test_the_card_and_the_resource_metadata_lead_to_the_issuer(hub, anyone, provider):
    card, url = anyone.card(), f"{provider.url}/.well-known/openid-configuration"
    scheme = card["securitySchemes"]["oidc"]
    assert scheme["openIdConnectSecurityScheme"]["openIdConnectUrl"] == scheme["openIdConnectUrl"] == url
    assert card["security"] == [{"bearer": []}, {"oidc": []}]
    assert "securitySchemes" not in publish(hub, "who").card()
    about = session().get(f"{hub.url}/.well-known/oauth-protected-resource/mcp").json()
    assert (about["resource"], about["authorization_servers"]) == (f"{hub.url}/mcp", [provider.url])


def test_the_hub_follows_a_rotation_and_outlasts_the_issuer(start_hub):
    provider = Provider()
    hub = start_hub(AGENTS, **provider.settings)
    with provider:
        inbound, [old_key] = publish(hub, "who", allow=["*"]), provider.keys
        old = provider.sign_in("ada")
        task = inbound.other(token=old).send()

        provider.publish(new_key(), old_key)
        new = provider.sign_in("ada")
        assert ids(inbound.other(token=new).list()) == ids(inbound.other(token=old).list()) == [task["id"]]
        provider.publish(new_key())
        assert (status(inbound, provider.sign_in("ada")), status(inbound, old)) == (200, 401)

        before = provider.fetches
        assert {status(inbound, provider.made(header={"kid": f"k{n}"})) for n in range(20)} == {401}
        assert provider.fetches <= before + 1
        provider.send_signal(signal.SIGSTOP)
        assert status(inbound, provider.made(sub="first-seen-now")) == 200

    hub.stop()
    hub.start()
    answer = inbound.other(token=provider.made()).request("ListTasks")
    assert (answer.status_code, "Retry-After" in answer.headers) == (503, True)
    assert "Cannot get the keys" in hub.log and status(inbound, None) == 200
    with provider:
        until(lambda: status(inbound, provider.made()) == 200)


def test_another_issuers_user_of_the_same_name_inherits_nothing(start_hub, provider):
    hub = start_hub(AGENTS, **provider.settings)
    inbound = publish(hub, "who", allow=["*"])
    inbound.other(token=provider.made()).send()
    hub.stop()
    with Provider() as other:
        hub.settings |= other.settings
        hub.start()
        assert ids(inbound.other(token=other.made()).list()) == []
        assert status(inbound, provider.made()) == 401


def test_a_jwt_with_two_hundred_groups_fits(hub, provider):
    """Entra puts up to so many in a token, each as a UUID."""
    groups = [str(uuid.uuid4()) for _ in range(200)]
    inbound = publish(hub, "who", allow=[f"group:{groups[-1]}"])
    assert told(inbound.other(token=provider.made(realm_access={"roles": groups})))["groups"] == groups
