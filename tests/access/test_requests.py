"""What an agent learns of a request, what its card declares, and requests from other sites' pages."""

import http.server
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.trace import get_current_span
from playwright.sync_api import sync_playwright

from meshgate.errors import SetupError
from meshgate.gateway.access import setup
from meshgate.settings import Settings
from meshgate.tracing.spans import context_of
from meshgate.wire import traceparent
from tests.access.common import AGENTS, GEO, SHOP, told
from tests.gateway.caller import BINDINGS, Caller, Refusal, new_token, publish, session
from tests.support.hubs import message, need


@pytest.mark.parametrize("binding", BINDINGS)
def test_declared_extensions_are_activated_and_echoed_and_a_required_one_is_required(hub, binding):
    shop = publish(hub, "shop", binding)
    assert shop.card()["capabilities"]["extensions"][:2] == [
        {"uri": SHOP, "required": True},
        {"uri": GEO, "params": {"unit": "km"}},
    ]
    for send in (shop.send, shop.stream):
        with pytest.raises(Refusal, match=SHOP) as caught:
            send(headers={"A2A-Extensions": GEO})
        assert caught.value.details["ErrorInfo"]["reason"] == "EXTENSION_SUPPORT_REQUIRED"
    assert shop.list()["totalSize"] == 0
    for asked, active in [(f"urn:other,{SHOP}", [SHOP]), (f"{GEO} , {SHOP}", [SHOP, GEO])]:
        assert told(shop, headers={"A2A-Extensions": asked})["extensions"] == active
        answer = shop.request("SendMessage", {"message": message()}, {"A2A-Extensions": asked})
        assert answer.headers["A2A-Extensions"] == ", ".join(active)


def test_only_listed_headers_reach_the_agent_with_the_requests_metadata(hub):
    caller = Caller(
        hub, "who", token=new_token(hub, inbounds=["who"]), headers={"x-TENANT": "a", "X-Other": "b"}
    )
    task = caller.call("SendMessage", {"message": message(), "metadata": {"k": 1}})["task"]
    seen = task["artifacts"][0]["parts"][0]["data"]
    assert (seen["headers"], seen["metadata"]) == ({"x-tenant": "a"}, {"k": 1})
    assert told(Caller(hub, "who"))["headers"] == {}


def test_a_card_that_a_token_has_changed_is_never_304(hub):
    for _ in range(3):
        caller = publish(hub, "who")
        url = f"{caller.url}/agent-card.json"
        first = caller.http.get(url)
        new_token(hub, inbounds=[caller.id])
        again = caller.http.get(url, headers={"If-Modified-Since": first.headers["Last-Modified"]})
        assert "securitySchemes" not in first.json() and "securitySchemes" in again.json()


def test_a_card_declares_a_scheme_to_whoever_would_get_401_without_one(hub):
    outsider = publish(hub, "who").other(headers={"Via": "1.1 proxy"})
    assert outsider.request("ListTasks").status_code == 401
    assert outsider.card()["security"] == [{"bearer": []}]


parts = st.sampled_from(["00", "01", "ff", "0" * 16, "a" * 16, "A" * 16, "0" * 32, "b" * 32, "", "x"])


@given(
    st.tuples(
        st.sampled_from(["00", "01", "ff", "0"]),
        st.sampled_from(["0" * 32, "b" * 32, "B" * 32]),
        parts,
        parts,
        st.lists(parts, max_size=1),
    )
)
def test_a_traceparent_is_valid_just_when_opentelemetry_takes_it(fields):
    header = "-".join([*fields[:4], *fields[4]])
    theirs = get_current_span(context_of(header)).get_span_context()
    expected = f"00-{theirs.trace_id:032x}-{theirs.span_id:016x}-{theirs.trace_flags:02x}"
    assert traceparent.checked(header) == (expected if theirs.is_valid else "")


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"oidc_issuer": "https://login.example"}, "oidc_audience"),
        ({"oidc_issuer": "login.example", "oidc_audience": "hub"}, "must be the `iss`"),
        ({"card_signing_key": "no-such.pem"}, "openssl genpkey"),
        ({"card_signing_key": __file__}, "no private key"),
        ({"card_signing_key": "-----BEGIN PRIVATE KEY-----s3cret"}, "path of the key's file"),
        ({"cors_origins": ["app.example"]}, "https://app.example.com"),
        ({"cors_origins": ["https://*.example"]}, "https://app.example.com"),
        ({"forward_headers": ["X-A: b"]}, "X-Tenant"),
    ],
)
def test_a_wrong_setting_says_what_to_write(settings, says):
    with pytest.raises(SetupError) as caught:
        setup.check(Settings(**settings))
    assert says in str(caught.value) and "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("page", "path", "readable"),
    [
        ("https://app.example", "/a2a/who", True),
        ("https://app.example", "/a2a/who/agent-card.json", True),
        ("https://app.example", "/a2a/api", False),
        ("https://app.example", "/panel", False),
        ("https://app.example.other.example", "/a2a/who", False),
        ("null", "/a2a/who", False),
    ],
)
def test_only_a_listed_page_may_read_answers_and_never_the_operators(hub, page, path, readable):
    http = session(token=hub.token, headers={"Origin": page, "Access-Control-Request-Method": "POST"})
    for answer in (http.options(hub.url + path), http.get(hub.url + path)):
        assert answer.headers.get("Access-Control-Allow-Origin") == (page if readable else None)
        assert "Origin" in answer.headers["Vary"] and "Access-Control-Allow-Credentials" not in answer.headers


class Blank(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


FETCH = """async ([url, token, message]) => {
    const headers = {"Content-Type": "application/json", "A2A-Version": "1.0"};
    if (token) headers.Authorization = `Bearer ${token}`;
    try {
        const answer = await fetch(url, {method: "POST", headers, body: JSON.stringify({message})});
        return [answer.status, (await answer.text()).includes("TASK_STATE_COMPLETED")];
    } catch { return "blocked"; }
}"""


def test_a_browser_front_end_streams_with_a_token_and_gains_no_trust(start_hub):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site, sync_playwright() as playwright:
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        listed, other = (f"http://{host}:{site.server_port}" for host in ("localhost", "127.0.0.1"))
        hub = start_hub(AGENTS, cors_origins=[listed])
        url, token = f"{hub.url}/a2a/who/message:stream", new_token(hub, inbounds=["who"])
        page = playwright.chromium.launch(executable_path=need("chromium")).new_page()
        seen = []
        for origin, sent in ((listed, token), (listed, None), (other, token)):
            page.goto(origin)
            seen.append(page.evaluate(FETCH, [url, sent, message()]))
        site.shutdown()
    assert seen == [[200, True], [401, False], "blocked"]
    assert Caller(hub, "who", token=token).list()["totalSize"] == 1
