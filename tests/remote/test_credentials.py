"""Tokens, headers, auth objects, OAuth, signed cards and trace context."""

import base64
import itertools
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import pytest
from opentelemetry import trace
from requests.auth import HTTPDigestAuth

from meshgate import RemoteAgent
from meshgate.client.http.oauth import ClientCredentials
from meshgate.errors import RemoteError, RemoteTimeout
from tests.remote.fake import CARD, http, result, silence, task
from tests.remote.keys import new_key, signed
from tests.support.hubs import until

OK = result(task(text="ok"))
PAIR = base64.b64encode(b"me:made-up").decode()


def secure(fake, *schemes):
    named = {f"s{number}": scheme for number, scheme in enumerate(schemes)}
    security = {"securitySchemes": named, "security": [{name: []} for name in named]}
    fake.on(CARD, http(200, fake.card() | security))


def key_in(place, name):
    return {"type": "apiKey", "in": place, "name": name}


def only_with(name, value):
    return lambda request: (OK if request.headers[name] == value else http(401))(request)


def refusal_of(remote):
    with pytest.raises(RemoteError) as caught:
        remote.get("t1")
    return caught.value


@pytest.mark.parametrize(
    ("scheme", "token", "header", "value"),
    [
        (key_in("header", "X-Key"), "k", "X-Key", "k"),
        ({"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}, "k", "X-Key", "k"),
        (key_in("cookie", "sid"), "k", "Cookie", "sid=k"),
        ({"type": "http", "scheme": "Basic"}, "me:made-up", "Authorization", f"Basic {PAIR}"),
        ({"type": "http", "scheme": "basic"}, PAIR, "Authorization", f"Basic {PAIR}"),
        ({"type": "oauth2", "flows": {}}, "k", "Authorization", "Bearer k"),
        (key_in("header", "Host"), "k", "Authorization", "Bearer k"),
        (key_in("header", "X\r\nY"), "k", "Authorization", "Bearer k"),
    ],
)
def test_the_token_goes_where_the_card_says(fake, scheme, token, header, value):
    secure(fake, scheme)
    fake.on("GetTask", only_with(header, value))
    assert RemoteAgent(fake.url, token).get("t1").text == "ok"
    [seen] = fake.seen["GetTask"]
    assert header == "Authorization" or "Authorization" not in seen.headers


def test_a_key_in_the_query_is_never_shown(fake):
    secure(fake, key_in("query", "key"))
    fake.on("/rpc?key=made%26up-key", OK, http(400, {"detail": "bad key made&up-key"}))
    remote = RemoteAgent(fake.url, "made&up-key")
    assert remote.get("t1").text == "ok"
    assert "up-key" not in str(refusal_of(remote))


def test_the_place_that_works_is_kept(fake):
    secure(fake, key_in("header", "X-Key"), key_in("header", "Authorization"))
    fake.on("GetTask", only_with("Authorization", "Bearer k"))
    remote = RemoteAgent(fake.url, "k")
    assert (remote.get("t1").text, remote.get("t1").text, len(fake.seen["GetTask"])) == ("ok", "ok", 4)


@pytest.mark.parametrize("token", [None, "wrong"])
def test_a_401_says_what_the_card_asks_for(fake, token):
    secure(fake, key_in("header", "X-Key"), {"type": "oauth2"})
    fake.on("GetTask", http(401))
    wanted = "asks for an API key in the header X-Key, or an OAuth 2 access token"
    assert wanted in str(refusal_of(RemoteAgent(fake.url, token)))


def test_headers_and_auth_go_only_to_origins_that_were_given(fake, other):
    fake.on(CARD, http(200, other.card()))
    other.on("GetTask", OK)
    secrets = {"headers": {"X-Key": "k"}, "auth": ("me", "made-up")}
    RemoteAgent(fake.url, **secrets).get("t1")
    RemoteAgent(fake.url, endpoint=f"{other.url}/rpc", **secrets).get("t1")
    got = [(one.headers["X-Key"], one.headers["Authorization"]) for one in other.seen["GetTask"]]
    assert got == [(None, None), ("k", f"Basic {PAIR}")]


def test_an_auth_object_that_answers_a_challenge(fake):
    fake.on("GetTask", http(401, WWW_Authenticate='Digest realm="r", nonce="n"'), OK)
    assert RemoteAgent(fake.url, auth=HTTPDigestAuth("me", "made-up")).get("t1").text == "ok"
    assert fake.seen["GetTask"][1].headers["Authorization"].startswith('Digest username="me"')


@pytest.mark.parametrize("headers", [{"X": "a\r\nY: b"}, {"X Y": "a"}, {"Host": "a"}, {"X": 1}])
def test_a_bad_header_is_refused_at_once(fake, headers):
    with pytest.raises(RemoteError, match="header"):
        RemoteAgent(fake.url, headers=headers)


def issuer(server, **more):
    numbers = itertools.count(1)

    def answer(request):
        http(200, {"access_token": f"t{next(numbers)}", "token_type": "bearer"} | more)(request)

    server.on("/token", answer)
    return ClientCredentials(f"{server.url}/token", "me", "made-up", scope="a b")


def test_an_oauth_token_is_shared_and_renewed_when_refused(fake, other):
    remote = RemoteAgent(fake.url, auth=issuer(other, expires_in=3600))
    for valid in ("t1", "t2"):
        fake.on("GetTask", only_with("Authorization", f"Bearer {valid}"))
        with ThreadPoolExecutor(8) as pool:
            assert {answer.text for answer in pool.map(remote.get, "abcdefgh")} == {"ok"}
    assert [seen.headers["Authorization"] for seen in other.seen["/token"]] == [f"Basic {PAIR}"] * 2


def test_an_oauth_token_is_renewed_before_it_expires(fake, other):
    fake.on("GetTask", OK)
    RemoteAgent(fake.url, auth=issuer(other, expires_at=1)).get("t1")
    assert fake.seen["GetTask"][0].headers["Authorization"] == "Bearer t2"  # the card had the first


def test_an_issuer_that_takes_the_secret_only_in_the_form(fake, other):
    def answer(request):
        form = parse_qs(request.body.decode())
        good = (form.get("client_secret"), form["scope"]) == (["made-up"], ["a b"])
        (http(200, {"access_token": "t"}) if good else http(401, {"error": "invalid_client"}))(request)

    auth = issuer(other)
    other.on("/token", answer)
    fake.on("GetTask", only_with("Authorization", "Bearer t"))
    assert RemoteAgent(fake.url, auth=auth).get("t1").text == "ok"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (http(400, {"error": "invalid_scope"}), "unauthorized"),
        (http(200, b"<html>"), "token"),
        (http(200, [1]), "token"),
        (http(307, Location="/elsewhere"), "token"),
        (http(500), "unavailable"),
        (silence, "timeout"),
    ],
)
def test_an_issuer_that_gives_no_token_is_named(fake, other, answer, cause):
    remote = RemoteAgent(fake.url + CARD, timeout=1 if answer is silence else 20, auth=issuer(other))
    other.on("/token", answer)
    failure = refusal_of(remote)
    assert (failure.cause, f"{other.url}/token" in str(failure)) == (cause, True), failure
    assert not fake.seen and not other.seen["/elsewhere"]


def test_a_card_must_be_signed_by_a_key_that_was_given(fake, other, tmp_path):
    (ours, public), (theirs, _) = new_key(), new_key()
    (tmp_path / "key.pem").write_text(public, "utf-8-sig", newline="\r\n")
    fake.on("GetTask", OK)
    good = signed(fake.card(), ours, other.url)
    fake.on(CARD, http(200, good))
    for keys in (public, tmp_path / "key.pem", {"keys": [theirs.jwk, ours.jwk]}):
        assert RemoteAgent(fake.url, verify_card=keys).get("t1").text == "ok"
    other.on("/", http(200, {"keys": [theirs.jwk]}))
    for bad in (
        fake.card(),
        good | other.card(),
        signed(fake.card(), theirs, other.url),
        good | {"signatures": 1},
    ):
        fake.on(CARD, http(200, bad))
        assert refusal_of(RemoteAgent(fake.url, verify_card=public)).cause == "signature"
    assert len(fake.seen["GetTask"]) == 3 and not other.seen
    with pytest.raises(ValueError):
        RemoteAgent(fake.url, verify_card="")


def test_what_no_signature_covers_is_not_used(fake, other):
    key, public = new_key()
    card = signed({"name": "fake", "capabilities": {"streaming": True}}, key, fake.url)
    fake.on(CARD, http(200, card | {"url": f"{other.url}/rpc"}))
    assert refusal_of(RemoteAgent(fake.url, verify_card=public)).cause == "no_interface"


def test_the_current_span_is_the_parent_of_a_call(fake, remote):
    fake.on("SendStreamingMessage", result({"task": task(text="ok")}))
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 2, False, trace.TraceFlags(1)))):
        remote.send("hi"), list(remote.map(["hi"]))
    remote.send("hi")
    parent = f"00-{1:032x}-{2:016x}-01"
    assert [seen.headers["traceparent"] for seen in fake.seen["SendStreamingMessage"]] == [
        parent,
        parent,
        None,
    ]


def test_a_redirect_that_repeats_the_query_does_not_take_the_key_along(fake, other):
    secure(fake, key_in("query", "key"))
    fake.on("/rpc?key=made%26up+key", http(308, Location=f"{other.url}/far?key=made%26up%20key&a=b%20c"))
    other.on("/far?a=b%20c", OK)
    assert RemoteAgent(fake.url, "made&up key").get("t1").text == "ok"


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("given", ["header", "basic", "oauth"])
def test_a_secret_that_the_remote_repeats_is_not_shown(fake, other, given, status):
    def repeat(request):
        secret = (request.headers["X-Key"] or request.headers["Authorization"]).split()[-1]
        http(status, f"{'.' * (285 if status == 200 else 0)}bad key {secret}".encode())(request)

    secure(fake, {"type": "http", "scheme": "basic"})
    fake.on("GetTask", repeat)
    options = {
        "header": {"headers": {"X-Key": "Key s3cret-and-made-up"}},
        "basic": {"token": "s3cret:made-up"},
        "oauth": {"auth": issuer(other, access_token="s3cret-and-made-up")},
    }
    assert "bad key …" in str(refusal_of(RemoteAgent(fake.url, **options[given])))


def test_a_client_secret_that_the_issuer_repeats_is_not_shown(fake, other):
    other.on("/token", http(400, {"error": "invalid_client", "error_description": "not s3cret-made-up"}))
    auth = ClientCredentials(f"{other.url}/token", "me", "s3cret-made-up")
    assert "not …" in str(refusal_of(RemoteAgent(fake.url, auth=auth)))


def test_a_call_keeps_its_timeout_while_another_waits_for_the_issuer(fake, other):
    remote = RemoteAgent(fake.url, auth=issuer(other), timeout=8)
    other.on("/token", lambda request: (silence(request), http(400, {"error": "no"})(request)))
    with ThreadPoolExecutor(1) as pool:
        patient = pool.submit(remote.get, "t1")
        until(lambda: other.seen["/token"])
        with pytest.raises(TimeoutError):
            remote.get("t1", timeout=0.2)
        assert not patient.done()
        other.ending.set()


def test_an_issuer_that_never_finishes_the_tls_handshake_ends_with_the_timeout(fake):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        auth = ClientCredentials(f"https://127.0.0.1:{mute.getsockname()[1]}/token", "id", "secret")
        with pytest.raises(RemoteTimeout, match="token endpoint"):
            RemoteAgent(fake.url, auth=auth, timeout=0.3).send("hi")
