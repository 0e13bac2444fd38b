"""A2A over gRPC, with the official client and the generated stubs."""

import asyncio
import contextlib
import math
import os
import re
import socket
import subprocess
import sys
import threading
import uuid

import grpc
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.control.common import get as control
from tests.gateway.caller import new_token, publish
from tests.gateway.receiver import Receiver
from tests.grpc_binding.conftest import refused, saying, target
from tests.support.hubs import ROOT, until

State = types.TaskState
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def test_the_official_client_finds_the_port_in_the_card_and_calls_streams_lists_and_cancels(hub, tmp_path):
    url = publish(hub).url

    async def connect(streaming):
        options = {"supported_protocol_bindings": ["GRPC"], "grpc_channel_factory": grpc.aio.insecure_channel}
        return await create_client(url, ClientConfig(streaming=streaming, **options))

    async def send(client, *words, **options):
        return [event async for event in client.send_message(saying(*words, tenant="", **options))]

    async def main():
        async with await connect(False) as plain, await connect(True) as streaming:
            [asked] = await send(plain, "ask Which?")
            assert asked.task.status.state == State.TASK_STATE_INPUT_REQUIRED
            [done] = await send(plain, "say this", taskId=asked.task.id)
            assert get_artifact_text(done.task.artifacts[0]) == "this"
            assert await plain.get_task(types.GetTaskRequest(id=done.task.id)) == done.task

            events = await send(streaming, "count 300")
            chunks = [
                one.artifact_update.artifact.parts[0].text
                for one in events
                if one.HasField("artifact_update")
            ]
            assert "".join(chunks).startswith("".join(f"{number}," for number in range(300)))
            assert events[-1].status_update.status.state == State.TASK_STATE_COMPLETED

            [waiting] = await send(plain, f"wait {tmp_path}/go", wait=False)
            cancel = types.CancelTaskRequest(id=waiting.task.id)
            async for event in streaming.subscribe(types.SubscribeToTaskRequest(id=waiting.task.id)):
                if event.HasField("task"):
                    assert (await plain.cancel_task(cancel)).status.state == State.TASK_STATE_CANCELED
            assert event.status_update.status.state == State.TASK_STATE_CANCELED
            with pytest.raises(TaskNotCancelableError):
                await plain.cancel_task(cancel)
            with pytest.raises(TaskNotFoundError):
                await plain.get_task(types.GetTaskRequest(id="none"))

            page = await plain.list_tasks(types.ListTasksRequest(page_size=2))
            rest = await plain.list_tasks(types.ListTasksRequest(page_token=page.next_page_token))
            listed = [task.id for task in (*page.tasks, *rest.tasks)]
            assert (listed, page.total_size) == ([waiting.task.id, events[0].task.id, done.task.id], 3)
            card = await plain.get_extended_agent_card(types.GetExtendedAgentCardRequest())
            assert [one.url for one in card.supported_interfaces[:3]] == [url, url, target(hub)]

    asyncio.run(main())
    (tmp_path / "go").touch()


def test_the_manuals_example_runs(hub):
    [block] = re.findall(r"```py\n(.*?)```", (ROOT / "docs/grpc.md").read_text(), re.DOTALL)
    program = block.replace("http://127.0.0.1:43123/a2a/shout", f"{hub.url}/a2a/mirror")
    assert "TASK_STATE_COMPLETED" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_a_card_with_a_token_is_the_one_that_http_gives(hub, stub):
    closed = publish(hub, "mirror", token="the-inbounds-own-token", trace=True)
    request = types.GetExtendedAgentCardRequest(tenant=closed.id)
    card = stub.GetExtendedAgentCard(request, metadata=[("authorization", "Bearer the-inbounds-own-token")])
    assert card.security_schemes
    assert card == json_format.ParseDict(closed.card(), types.AgentCard(), ignore_unknown_fields=True)


def test_push_configurations(stub, tmp_path):
    task = stub.SendMessage(saying(f"wait {tmp_path}/go; say hi", wait=False)).task
    about = {"tenant": "actor", "task_id": task.id}
    with Receiver(200) as receiver:
        config = types.TaskPushNotificationConfig(id="a/b", url=receiver.url, **about)
        assert stub.CreateTaskPushNotificationConfig(config).id == "a/b"
        (tmp_path / "go").touch()
        until(lambda: "TASK_STATE_COMPLETED" in str(receiver.posts))
    get = types.GetTaskPushNotificationConfigRequest(id="a/b", **about)
    listed = stub.ListTaskPushNotificationConfigs(types.ListTaskPushNotificationConfigsRequest(**about))
    assert list(listed.configs) == [stub.GetTaskPushNotificationConfig(get)]
    stub.DeleteTaskPushNotificationConfig(types.DeleteTaskPushNotificationConfigRequest(id="a/b", **about))
    with refused("NOT_FOUND", "TASK_NOT_FOUND"):
        stub.GetTaskPushNotificationConfig(get)


def test_any_data_and_bytes_come_back_and_are_the_same_task_over_http(hub, stub):
    @settings(max_examples=40)
    @given(VALUES, st.binary(min_size=1))
    def check(value, content):
        request = saying("hi", "mirror", parts=[{"data": value}], metadata={"snake_case": value})
        request.message.parts.add(raw=content, filename="a.bin", media_type="image/png")
        task = stub.SendMessage(request).task
        seen, file = task.artifacts[0].parts[:2]
        shown = json_format.MessageToDict(seen.data)
        assert (shown["data"], shown["metadata"], file.raw) == ([value], {"snake_case": value}, content)
        assert task == json_format.ParseDict(
            hub.rpc("mirror", "GetTask", {"id": task.id})["result"], types.Task()
        )

    check()


def test_refusals_have_the_status_and_details_of_the_specification(hub, stub):
    done = stub.SendMessage(saying("say hi")).task
    with refused("FAILED_PRECONDITION", "UNSUPPORTED_OPERATION"):
        next(stub.SubscribeToTask(types.SubscribeToTaskRequest(tenant="actor", id=done.id)))
    for version in ("0.3", "7.0"):
        with refused("FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED"):
            stub.SendMessage(saying("say hi"), metadata=[("a2a-version", version)])
    with refused("INVALID_ARGUMENT", "CONTENT_TYPE_NOT_SUPPORTED"):
        stub.SendMessage(saying("", "picky", parts=[{"raw": "YQ==", "mediaType": "audio/wav"}]))
    for request, code, reason, field in [
        (saying("", parts=[]), "INVALID_ARGUMENT", "INVALID_PARAMS", "message.parts"),
        (saying("hi", tenant=""), "INVALID_ARGUMENT", "INVALID_PARAMS", "tenant"),
        (saying("hi", tenant="nobody"), "NOT_FOUND", "METHOD_NOT_FOUND", "tenant"),
    ]:
        with refused(code, reason) as details:
            list(stub.SendStreamingMessage(request))
        assert details["BadRequest"]["fieldViolations"][0]["field"] == field
    assert "Traceback" not in hub.log


def test_what_json_or_protobuf_cannot_hold_is_refused_plainly(hub, stub):
    request = saying("say hi")
    request.message.metadata["n"] = math.nan
    with refused("INVALID_ARGUMENT", "INVALID_PARAMS"):
        stub.SendMessage(request)
    with grpc.insecure_channel(target(hub)) as channel, refused("INVALID_ARGUMENT", "INVALID_PARAMS"):
        channel.unary_unary("/lf.a2a.v1.A2AService/SendMessage")(b"\xff\xff\xff")
    with refused("RESOURCE_EXHAUSTED"):
        stub.SendMessage(saying("x" * (8 << 20)))
    deep = 1
    for _ in range(55):
        deep = {"a": deep}
    for value in (10**390, deep):
        task = hub.send("actor", "say hi", metadata={"n": value})
        with refused("INTERNAL", "INVALID_AGENT_RESPONSE"):
            stub.GetTask(types.GetTaskRequest(tenant="actor", id=task["id"]))
    assert "Traceback" not in hub.log


def test_a_token_in_the_metadata_decides_whose_task_it_is(hub, stub):
    closed = publish(hub, token="the-inbounds-own-token").id
    ann, bob = ([("authorization", f"Bearer {new_token(hub, inbounds=[closed])}")] for _ in range(2))
    with refused("UNAUTHENTICATED", "UNAUTHORIZED"):
        stub.SendMessage(saying("say hi", closed))
    with refused("UNAUTHENTICATED", "UNAUTHORIZED"):  # as long as a JWT with many groups
        stub.SendMessage(saying("say hi", closed), metadata=[("authorization", "Bearer " + "a" * 16_000)])
    get = types.GetTaskRequest(
        tenant=closed, id=stub.SendMessage(saying("say hi", closed), metadata=ann).task.id
    )
    assert stub.GetTask(get, metadata=ann).id == get.id
    with refused("NOT_FOUND", "TASK_NOT_FOUND"):
        stub.GetTask(get, metadata=bob)


def test_a_caller_over_its_rate_is_told_when_to_come_back(hub, stub):
    token = [("authorization", f"Bearer {new_token(hub, inbounds=['actor'], rpm=1)}")]
    stub.SendMessage(saying("say hi"), metadata=token)
    with refused("RESOURCE_EXHAUSTED", "RATE_LIMITED") as details:
        stub.SendMessage(saying("say hi"), metadata=token)
    assert 0 < int(details["RetryInfo"]["retryDelay"].removesuffix("s")) <= 60


def test_an_extension_is_activated_and_echoed(hub, stub):
    request, uri = saying("say hi", publish(hub, trace=True).id), "urn:meshgate:trace:v1"
    _, call = stub.SendMessage.with_call(request, metadata=[("a2a-extensions", f"urn:other, {uri}")])
    assert dict(call.initial_metadata())["a2a-extensions"] == uri


@contextlib.contextmanager
def relayed(hub, source, user=None):
    """A stub whose connection reaches the hub from that loopback address, and on a socket of that user."""

    def pump(one, other):
        with contextlib.suppress(OSError):
            while data := one.recv(65536):
                other.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as onward:
        onward.bind((source, 0))
        if user:
            os.fchown(onward.fileno(), user, -1)
        onward.connect(("127.0.0.1", hub.settings["grpc_port"]))
        with grpc.insecure_channel(f"127.0.0.1:{listener.getsockname()[1]}") as channel:
            ready = grpc.channel_ready_future(channel)
            with listener.accept()[0] as inward:
                for pair in ((inward, onward), (onward, inward)):
                    threading.Thread(target=pump, args=pair, daemon=True).start()
                ready.result(30)
                yield A2AServiceStub(channel)
                onward.shutdown(socket.SHUT_RDWR)


def test_the_hub_sees_the_real_caller_and_not_the_grpc_process(hub, stub):
    with relayed(hub, "127.0.0.7") as other:
        other.SendMessage(
            saying("say hi"), metadata=[("x_forwarded_for", "10.0.0.1"), ("remote-addr", "10.0.0.1")]
        )
    assert "127.0.0.7" in hub.cli("callers").stdout
    with refused("UNAUTHENTICATED", "UNAUTHORIZED") as details:
        stub.SendMessage(saying("say hi"), metadata=[("x-forwarded-for", "127.0.0.1")])
    assert "trusted_proxies" in details["message"]
    if os.geteuid() == 0:  # only root can give a socket away
        with relayed(hub, "127.0.0.1", 65534) as other, refused("UNAUTHENTICATED", "UNAUTHORIZED") as details:
            other.SendMessage(saying("say hi"))
        assert "another user" in details["message"]


def test_a_stream_that_nobody_reads_holds_up_no_other_and_loses_nothing(hub, stub):
    context = uuid.uuid4().hex
    stream = stub.SendStreamingMessage(saying("bulk 150", contextId=context))
    get = types.GetTaskRequest(tenant="actor", id=next(stream).task.id)
    listing = types.ListTasksRequest(tenant="actor", context_id=context, status=State.TASK_STATE_COMPLETED)
    until(lambda: stub.ListTasks(listing).tasks)
    updates = [one.artifact_update for one in stream if one.HasField("artifact_update")]
    assert [len(one.artifact.parts[0].text) for one in updates[:150]] == [100_000] * 150
    assert sum(len(part.text) for part in stub.GetTask(get).artifacts[0].parts) == 15_000_000


def test_a_caller_that_hangs_up_leaves_its_task_running_and_no_stream_behind(hub, stub, tmp_path):
    stream = stub.SendStreamingMessage(saying(f"wait {tmp_path}/go; say late"))
    get = types.GetTaskRequest(tenant="actor", id=next(stream).task.id)
    stream.cancel()
    (tmp_path / "go").touch()
    until(lambda: stub.GetTask(get).status.state == State.TASK_STATE_COMPLETED)
    until(lambda: not any(one["streaming"] for one in control(hub)["sessions"]))
