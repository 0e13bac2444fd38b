"""Finding the card, picking an interface, and where the token may go."""

import pytest

from meshgate import RemoteAgent
from meshgate.errors import RemoteError
from tests.remote.fake import CARD, DONE, WORKING, chunk, endless, http, result, stream, task


def failure_of(url, **options):
    with pytest.raises(RemoteError) as caught:
        RemoteAgent(url, **options).get("t1")
    return caught.value


@pytest.mark.parametrize(
    ("served_at", "given"),
    [
        (CARD, ""),
        (CARD, "/"),
        (CARD, CARD),
        (CARD, "/rpc"),
        (f"/team/x{CARD}", "/team/x/"),
        ("/cards/x.json?key=1", "/cards/x.json?key=1#top"),
        ("/cards/x", "/cards/x"),
        (f"/caf%C3%A9%20x{CARD}", "/café x"),
    ],
)
def test_where_the_card_can_be(fake, served_at, given):
    fake.on(CARD, http(404))
    fake.on(served_at, http(200, fake.card()))
    remote = RemoteAgent(fake.url + given, token="secret")
    assert not fake.seen
    assert (remote.card.name, remote.endpoint) == ("fake", f"{fake.url}/rpc")
    assert [seen.headers["Authorization"] for seen in fake.seen[served_at]] == ["Bearer secret"]


@pytest.mark.parametrize("path", ["/misspelt", "/rp", "/127.0.0.1"])
def test_a_wrong_path_does_not_reach_the_origins_agent(fake, path):
    assert failure_of(fake.url + path).cause == "not_found"


@pytest.mark.parametrize(
    ("answer", "cause", "says"),
    [
        (http(401), "unauthorized", "HTTP 401. It needs a token"),
        (http(403), "forbidden", "HTTP 403"),
        (http(404), "not_found", "HTTP 404. Check the URL"),
        (http(500), "unavailable", "HTTP 500"),
        (http(200, b"<html>"), "not_a_card", "not an agent card"),
        (http(200, [1]), "not_a_card", "not an agent card"),
        (http(200, {"name": "a package"}), "not_a_card", "neither interfaces nor capabilities"),
        (http(200, b"[" * 100_000), "not_a_card", "nested"),
        (
            http(200, {"name": "x", "capabilities": {}}),
            "no_interface",
            "no usable interface: it offers 'none'",
        ),
        (endless(b"HTTP/1.1 200 OK\r\n\r\n", b" " * 65536), "too_large", "over 1 MiB"),
        (http(302, Location=CARD), "redirect", "final URL"),
        (http(302, Location="file:///card.json"), "url", "http://"),
    ],
)
def test_a_bad_card_names_its_cause(fake, answer, cause, says):
    fake.on(CARD, answer)
    failure = failure_of(fake.url)
    assert (failure.cause, says in str(failure)) == (cause, True), failure


@pytest.mark.parametrize(
    "interface", [{"protocolBinding": "GRPC"}, {"protocolVersion": "2.0"}, {"url": "ftp://127.0.0.1/"}]
)
def test_interfaces_that_we_cannot_use_are_passed_over(fake, interface):
    card = fake.card(**{"url": f"{fake.url}/wrong"} | interface)
    fake.on(CARD, http(200, card))
    assert failure_of(fake.url).cause == "no_interface"
    card["supportedInterfaces"] += fake.card(protocolVersion="1.0.4")["supportedInterfaces"]
    assert RemoteAgent(fake.url).endpoint == f"{fake.url}/rpc"


def test_a_card_of_0_3_that_prefers_grpc(fake):
    others = [{"url": f"{fake.url}/rpc", "transport": "JSONRPC"}]
    card = {"name": "old", "url": "127.0.0.1:1", "preferredTransport": "GRPC", "additionalInterfaces": others}
    fake.on(CARD, http(200, card | {"protocolVersion": "0.3.0"}))
    fake.on("tasks/get", result({"kind": "task", "id": "t1", "status": {"state": "input-required"}}))
    assert RemoteAgent(fake.url).get("t1").state == "TASK_STATE_INPUT_REQUIRED"


def test_every_request_carries_the_version_the_token_and_the_tenant(fake):
    fake.on(CARD, http(200, fake.card(tenant="acme")))
    fake.on("SendStreamingMessage", stream(WORKING, chunk("ok"), DONE))
    fake.on("GetTask", result(task()))
    remote = RemoteAgent(fake.url, token="secret\n")
    remote.send("hi"), remote.get("t1"), remote.cancel("t1")
    for method in ("SendStreamingMessage", "GetTask", "CancelTask"):
        [(headers, params, _)] = fake.seen[method]
        assert (headers["A2A-Version"], headers["Authorization"], params["tenant"]) == (
            "1.0",
            "Bearer secret",
            "acme",
        )
    assert "contextId" not in fake.seen["SendStreamingMessage"][0].params["message"]


def test_tenants_and_ids_stay_inside_their_path_segments(fake):
    fake.on(CARD, http(200, fake.card(url="/rest/", protocolBinding="HTTP+JSON", tenant="a/b")))
    fake.on("/rest/a%2Fb/tasks/..%2Fx%3Acancel%3F", http(200, task(text="found")))
    assert RemoteAgent(fake.url).get("../x:cancel?").text == "found"


def test_the_token_stays_away_from_another_origin(fake, other):
    fake.on(CARD, http(200, other.card()))
    other.on("GetTask", http(401))
    assert f"The token is sent only to {fake.url}" in str(failure_of(fake.url, token="secret"))
    assert "Authorization" not in other.seen["GetTask"][0].headers


def test_the_token_follows_a_redirect_only_within_its_origin(fake, other):
    fake.on("GetTask", http(307, Location="/rpc/"))
    fake.on("/rpc/", http(307, Location=f"{other.url}/away"))
    other.on("/away", http(307, Location=f"{fake.url}/back"))
    fake.on("/back", http(401))
    assert "follows no redirect away" in str(failure_of(fake.url, token="secret", headers={"X-Key": "k"}))
    [within], [away], [back] = fake.seen["/rpc/"], other.seen["/away"], fake.seen["/back"]
    assert (within.headers["Authorization"], within.params) == ("Bearer secret", {"id": "t1"})
    assert not {"Authorization", "X-Key"} & {*away.headers, *back.headers}


def test_endpoint_replaces_the_cards_url(fake, other):
    fake.on(CARD, http(200, other.card()))
    fake.on("GetTask", result(task(text="here")))
    assert RemoteAgent(fake.url, endpoint=f"{fake.url}/rpc").get("t1").text == "here"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "agent",
        "127.0.0.1:80",
        "ftp://127.0.0.1",
        "http://",
        "http://[",
        "http://a..b",
        "http://127.0.0.1:99999",
    ],
)
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(RemoteError, match="http://"):
        RemoteAgent(url)


def test_no_secret_is_shown(fake):
    for url, token in [
        (fake.url.replace("//", "//me:secret@"), None),
        ("http://me:secret@127.0.0.1:port", None),
        (fake.url, "secret\r\nX: y"),
        (f"{fake.url}/card.json?key=secret", "secret"),
    ]:
        assert "secret" not in str(failure_of(url, token=token)).replace("the secret as", "")
