"""One request is one trace, through every agent that it reaches."""

import contextlib
import re
import secrets
import socket
import subprocess
import textwrap

import grpc
import pytest
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from opentelemetry.trace import get_current_span, use_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from meshgate import Hub
from tests.access.collector import Collector
from tests.gateway.caller import Caller, read, state, text
from tests.grpc_binding.conftest import saying, target
from tests.support.hubs import MESHGATE, RunningHub, free_port, until

PARENT = "b7ad6b7169203331"
QUICK = {"OTEL_BSP_SCHEDULE_DELAY": "20"}
FRONT = """
from meshgate import RemoteAgent, agent
from opentelemetry import trace

def load(text):
    return text

@agent(project="main", durable=True)
def front(turn):
    with trace.get_tracer("shop").start_as_current_span("own work"):
        order = turn.step(load, turn.text)
        return turn.start("middle", order).result().text

@agent(project="main")
def fanout(turn):
    turn.tools["a2a_message"](target={"type": "agent", "name": "back"}, text="by the mesh")
    turn.tools["a2a__far__chat"](prompt="by a tool")
    return RemoteAgent(turn.text).send("by a client").text

@agent(durable=True)
def patient(turn):
    return turn.question("Sure?").text
"""
BACK = """
import asyncio
from meshgate import agent
from opentelemetry import trace

@agent(project="main")
def middle(turn):
    return turn.start("back", turn.text).result().text

@agent(project="main")
async def back(turn):
    with trace.get_tracer("shop").start_as_current_span("own async work"):
        await asyncio.sleep(0)
    if turn.text.startswith("crash"):
        raise KeyError(turn.text)
    return "done"
"""


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def hub(tmp_path_factory, collector):
    """Its own worker runs FRONT, and a second one BACK."""
    folder = tmp_path_factory.mktemp("traced")
    with RunningHub(folder, FRONT, env=collector.env | QUICK, grpc_port=free_port()) as running:
        (running.folder / "back.py").write_text(BACK)
        env = running.env | {"OTEL_SERVICE_NAME": "second"}
        with subprocess.Popen([*MESHGATE, "worker", "back.py"], cwd=running.folder, env=env) as worker:
            try:
                until(lambda: len(read(running, "workers")) == 2, 60)
                yield running
            finally:
                worker.kill()


def new_trace(flags="01"):
    trace = secrets.token_hex(16)
    return trace, {"traceparent": f"00-{trace}-{PARENT}-{flags}"}


def outline(spans, parent):
    """The spans below one, as indented lines."""
    below = [
        f"{one.name} ({one.service})\n" + textwrap.indent(outline(spans, one.id), "  ")
        for one in spans
        if one.parent == parent
    ]
    return "".join(sorted(below))


def arrives(collector, trace, expected, root=PARENT):
    """Waits for as many spans as there are lines. They must make that one tree."""
    expected = textwrap.dedent(expected).lstrip()

    def spans():
        return [one for one in collector.spans() if one.trace == trace]

    with contextlib.suppress(AssertionError):
        until(lambda: len(spans()) >= expected.count("\n"), 15)
    assert outline(spans(), root) == expected
    assert len({one.id for one in spans()}) == len(spans()) == expected.count("\n")
    return spans()


BACK_ALONE = """
    task back (meshgate-hub)
      invoke_agent back (second)
        own async work (second)
"""


def test_a_request_through_three_agents_on_two_workers_is_one_tree_with_no_text(hub, collector):
    trace, headers = new_trace()
    assert text(task := Caller(hub, "front").send("private words", headers=headers)) == "done"
    spans = arrives(
        collector,
        trace,
        """
        task front (meshgate-hub)
          invoke_agent front (meshgate-worker)
            own work (meshgate-worker)
              step load (meshgate-worker)
              task middle (meshgate-hub)
                invoke_agent middle (second)
                  task back (meshgate-hub)
                    invoke_agent back (second)
                      own async work (second)
        """,
    )
    [root] = (one.attributes for one in spans if one.parent == PARENT)
    assert (root["meshgate.task.id"], root["meshgate.task.state"]) == (task["id"], "completed")
    assert b"private" not in b"".join(collector.bodies)


def test_the_trace_goes_on_through_the_mesh_a_remote_tool_and_a_client(hub, collector):
    far = hub.act("outbound.create", name="far", agentCardUrl=f"{hub.url}/a2a/back")["id"]
    trace, headers = new_trace()
    assert text(Caller(hub, "fanout").send(f"{hub.url}/a2a/back", headers=headers)) == "done", hub.log

    def reached():
        spans = {one.id: one for one in collector.spans() if one.trace == trace}
        whole = all(one.parent in (*spans, PARENT) for one in spans.values())
        return whole and [one.name for one in spans.values()].count("own async work") == 3 and spans

    assert "execute_tool a2a__far__chat" in [one.name for one in until(reached).values()]
    hub.act("outbound.remove", id=far)


WAYS = {
    "/v1/messages": {"project": "main", "from": "ada", "to": "back", "text": "hi"},
    "/v1/chat/completions": {"model": "back", "messages": [{"role": "user", "content": "hi"}]},
    "/mcp": {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "back__chat", "arguments": {"prompt": "hi"}},
    },
}


@pytest.mark.parametrize("path", WAYS)
def test_every_way_in_takes_a_traceparent(hub, collector, path):
    trace, headers = new_trace()
    accept = {"Accept": "application/json, text/event-stream"}
    assert hub.http.post(hub.url + path, json=WAYS[path], headers=headers | accept).ok
    arrives(collector, trace, BACK_ALONE)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("back__chat", {"prompt": "hi"}),
        ("a2a_message", {"target": {"type": "agent", "name": "back"}, "text": "hi"}),
    ],
)
def test_mcp_takes_one_in_its_meta(hub, collector, name, arguments):
    trace, meta = new_trace()
    body = WAYS["/mcp"] | {"params": {"name": name, "arguments": arguments, "_meta": meta}}
    assert not hub.http.post(f"{hub.url}/mcp?project=main&as=cy", json=body).json()["result"]["isError"]
    arrives(collector, trace, BACK_ALONE)


def test_grpc_takes_one_in_its_metadata(hub, collector):
    trace, headers = new_trace()
    with grpc.insecure_channel(target(hub)) as channel:
        A2AServiceStub(channel).SendMessage(saying("hi", "back"), metadata=[*headers.items()])
    arrives(collector, trace, BACK_ALONE)


def test_a_member_sends_that_of_the_span_that_it_is_in(hub, collector):
    trace, headers = new_trace()
    span = get_current_span(TraceContextTextMapPropagator().extract(headers))
    with Hub(hub.url).join("main", "bo") as member, use_span(span):
        assert member.ask("back", "hi").text == "done"
    arrives(collector, trace, BACK_ALONE)


def test_with_no_valid_traceparent_the_task_is_the_root_and_an_unsampled_one_is_not_recorded(hub, collector):
    unsampled, headers = new_trace("00")
    Caller(hub, "back").send(headers=headers)
    task = Caller(hub, "back").send("crash on private words", headers={"traceparent": "00-broken"})
    [trace] = until(
        lambda: {
            one.trace for one in collector.spans() if one.attributes.get("meshgate.task.id") == task["id"]
        }
    )
    spans = arrives(collector, trace, BACK_ALONE, root="")
    assert {one.attributes["error.type"] for one in spans if one.failed} == {"KeyError", "executor"}
    assert unsampled not in {one.trace for one in collector.spans()}
    assert b"private" not in b"".join(collector.bodies)


def test_a_durable_turn_that_waits_for_an_answer_has_one_span_with_each_run_below_it(hub, collector):
    trace, headers = new_trace()
    caller = Caller(hub, "patient")
    assert text(caller.send("yes", taskId=caller.send(headers=headers)["id"])) == "yes"
    expected = """
        task patient (meshgate-hub)
          invoke_agent patient (meshgate-worker)
          invoke_agent patient (meshgate-worker)
    """
    assert not any(one.failed for one in arrives(collector, trace, expected))


PLAIN = """
from meshgate import agent, tracing

@agent
def plain(turn):
    return tracing.current() or "none"
"""


def test_with_tracing_off_nothing_is_imported_and_the_traceparent_is_still_passed_on(start_hub):
    hub, (_, headers) = start_hub(PLAIN, env={"PYTHONPROFILEIMPORTTIME": "1"}), new_trace()
    assert text(Caller(hub, "plain").send(headers=headers)) == headers["traceparent"]
    assert text(Caller(hub, "plain").send()) == "none"
    imported = set(re.findall(r"^import time:.*\| +(\w+)", hub.log, re.MULTILINE))  # by any of its processes
    assert "peewee" in imported and not imported & {"opentelemetry", "jwt", "cryptography"}


def test_text_goes_into_spans_when_asked_for_and_the_last_spans_are_sent_at_a_stop(start_hub):
    asked = {
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
    }
    with Collector() as collector:
        hub = start_hub(PLAIN, env=collector.env | asked)
        Caller(hub, "plain").send("private words")
        hub.stop()
        spans = {one.name: one.attributes for one in collector.spans()}
    assert spans.keys() == {"task plain", "invoke_agent plain"}
    assert "private words" in spans["invoke_agent plain"]["gen_ai.input.messages"]


def test_a_collector_that_hangs_holds_up_neither_a_call_nor_a_stop(start_hub):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
            "OTEL_BSP_MAX_QUEUE_SIZE": "4",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
        }
        hub = start_hub(PLAIN, env=env)
        assert {state(Caller(hub, "plain").send()) for _ in range(50)} == {"COMPLETED"}
        assert hub.stop() == 0
    assert 1 <= hub.log.count("Queue full") <= 2  # once from each process, and not for each span
