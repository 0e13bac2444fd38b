"""Signed-in callers, and tracing.

`SendMessage` to the echo agent at 32 connections. The JWT is an RS256 access token from npm's
`oidc-provider`, and its claims are stored with each task. With tracing on, the hub and its worker send every
span to a receiver on the same cores, which only keeps them. `collector down` sends them to a closed port.
"""

import contextlib
from collections.abc import Callable, Iterator

from benchmarks import load, servers
from benchmarks.answers import expect
from benchmarks.report import Goal, Result, Sample
from benchmarks.rounds import Plan
from tests.access.collector import Collector
from tests.access.provider import Provider
from tests.support.hubs import free_port

CONNECTIONS = 32


def run(plan: Plan) -> Iterator[Result]:
    yield _credentials(plan)
    yield _tracing(plan)


def _credentials(plan: Plan) -> Result:
    with Provider() as provider, servers.new_hub(plan, **provider.settings) as hub:
        url = servers.ours(hub).url
        hub.act("inbound.update", id="bench", allow=["group:staff"])
        tokens = {
            "JWT": provider.sign_in("ada+staff"),
            "token": hub.act("token.create", name="bench", inbounds=["bench"])["token"],
        }

        def measure(token: str) -> Sample:
            return _sends(plan, url, f"Authorization: Bearer {token}")

        measure(tokens["JWT"])
        goals = {"token": Goal(0.9)}
        return plan.compare("A JWT beside a token", "requests/s", tokens, measure, goals, subject="JWT")


def _tracing(plan: Plan) -> Result:
    with Collector() as collector, contextlib.ExitStack() as stack:
        down = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
        urls = {
            name: servers.ours(stack.enter_context(servers.new_hub(plan, env=env))).url
            for name, env in {"on": collector.env, "collector down": down, "off": {}}.items()
        }
        header = f"traceparent: 00-{'a' * 32}-{'b' * 16}-01"
        result = plan.compare(
            "Tracing", "requests/s", urls, lambda url: _sends(plan, url, header), rounds=3, subject="on"
        )
        expect(bool(collector.bodies), True, "whether spans arrived")
        return result


def _sends(plan: Plan, url: str, header: str) -> Sample:
    plain, added = load.echo(url), f"\r\n{header}\r\n".encode()

    def job() -> tuple[bytes, Callable[[bytes], object]]:
        request, check = plain()
        return request.replace(b"\r\n", added, 1), check

    return load.hammer({url: job}, CONNECTIONS, plan.size(1.5, 1))
