import contextlib
import copy

import msgspec
import pytest
from a2a.compat.v0_3 import types as official
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.client.a2a.leniency import spelling
from meshgate.errors import InvalidParams
from meshgate.wire import a2a, protojson, rpc, states, v03

KEYS = [
    "message",
    "configuration",
    "parts",
    "role",
    "kind",
    "file",
    "bytes",
    "uri",
    "data",
    "metadata",
    "blocking",
    "pushNotificationConfig",
    "id",
    "taskId",
    "authentication",
    "schemes",
    "status",
    "state",
    "artifact",
    "artifacts",
    "history",
    "url",
    "additionalInterfaces",
    "value",
    "data_part_compat",
    "pushNotificationConfigId",
]
leaves = (
    st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from(["", "user", "task", "message", "x"])
)
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)
metadata = st.none() | st.just({"kind": "mine", "snake_case": None})
names = st.sampled_from(["", "a.txt"])
parts = st.one_of(
    st.builds(a2a.Part, text=st.text(max_size=3), metadata=metadata),
    st.builds(a2a.Part, raw=st.binary(max_size=4), filename=names, media_type=names, metadata=metadata),
    st.builds(a2a.Part, url=st.just("urn:x"), filename=names),
    st.builds(a2a.Part, data=values, metadata=metadata),
)
ids = st.just("id")
messages = st.builds(
    a2a.Message, ids, st.sampled_from(["ROLE_USER", "ROLE_AGENT"]), st.lists(parts, max_size=3)
)
statuses = st.builds(
    a2a.TaskStatus, st.sampled_from([*sorted(states.ALL), "TASK_STATE_UNSPECIFIED"]), st.none() | messages
)
artifacts = st.builds(a2a.Artifact, ids, st.lists(parts, max_size=2))
tasks = st.builds(
    a2a.Task, ids, statuses, names, st.lists(artifacts, max_size=2), st.lists(messages, max_size=2)
)
events = st.one_of(
    st.builds(a2a.StreamResponse, task=tasks),
    st.builds(a2a.StreamResponse, message=messages),
    st.builds(a2a.StreamResponse, status_update=st.builds(a2a.StatusUpdate, ids, statuses)),
    st.builds(
        a2a.StreamResponse,
        artifact_update=st.builds(a2a.ArtifactUpdate, ids, artifacts, append=st.booleans()),
    ),
)
SEND = {
    "message": {
        "kind": "message",
        "messageId": "m",
        "role": "user",
        "parts": [{"kind": "file", "file": {"bytes": "AP8=", "name": "a", "mimeType": "x/y"}}],
    },
    "configuration": {
        "blocking": False,
        "pushNotificationConfig": {"url": "u", "authentication": {"schemes": ["Bearer"], "credentials": "c"}},
    },
}


def read(method, params):
    operation = v03.METHODS[method]
    return protojson.parse(v03.request_in(operation, params), rpc.OPERATIONS[operation].request)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@given(events, st.booleans())
def test_events_are_valid_for_the_official_types_and_come_back_the_same(event, final):
    written = v03.result_out("SendStreamingMessage", event, final)
    official.SendStreamingMessageSuccessResponse.model_validate({"id": 1, "result": written})
    assert written.get("final") == (final if event.status_update else None)
    assert spelling.read(written, a2a.StreamResponse) == event


@given(messages, st.booleans())
def test_sends_are_valid_for_the_official_types_and_come_back_the_same(message, at_once):
    request = a2a.SendMessageRequest(message, a2a.SendConfiguration(return_immediately=at_once))
    written = v03.request_out(request)
    assert official.MessageSendParams.model_validate(written).configuration.blocking is not at_once
    assert read("message/send", written) == request


def test_a_send():
    request = read("message/send", SEND)
    assert request.message == a2a.Message(
        "m", "ROLE_USER", [a2a.Part(raw=b"\0\xff", filename="a", media_type="x/y")]
    )
    hook = a2a.PushConfig("u", authentication=a2a.Authentication("Bearer", "c"))
    assert request.configuration == a2a.SendConfiguration([], hook, return_immediately=True)
    assert not read("message/send", SEND | {"configuration": {}}).configuration.return_immediately


def test_push_configs():
    config = read("tasks/pushNotificationConfig/set", {"taskId": "t"} | SEND["configuration"])
    assert (config.task_id, config.id) == ("t", "t")
    assert read("tasks/pushNotificationConfig/get", {"id": "t"}) == a2a.PushConfigRequest("t", "t")
    named = {"id": "t", "pushNotificationConfigId": "p"}
    assert read("tasks/pushNotificationConfig/delete", named) == a2a.PushConfigRequest("t", "p")
    assert read("tasks/pushNotificationConfig/list", {"id": "t"}).task_id == "t"
    [listed] = v03.result_out("ListTaskPushNotificationConfigs", a2a.ListPushConfigsResponse([config]))
    assert listed == {
        "taskId": "t",
        "pushNotificationConfig": SEND["configuration"]["pushNotificationConfig"] | {"id": "t"},
    }
    assert v03.result_out("DeleteTaskPushNotificationConfig", a2a.Empty()) is None


@pytest.mark.parametrize(
    ("method", "params", "field"),
    [
        ("message/send", SEND | {"configuration": {"blocking": "no"}}, "configuration.blocking"),
        ("message/send", {"message": SEND["message"] | {"role": "robot"}}, "message.role"),
        (
            "message/send",
            {"message": SEND["message"] | {"parts": [{"kind": "file", "file": 3}]}},
            "message.parts[0]",
        ),
        ("tasks/pushNotificationConfig/set", {"taskId": "t"}, "pushNotificationConfig"),
        ("tasks/pushNotificationConfig/get", {}, "id"),
        ("tasks/pushNotificationConfig/delete", {"id": "t"}, "pushNotificationConfigId"),
    ],
)
def test_a_refusal_names_the_field(method, params, field):
    with pytest.raises(InvalidParams) as caught:
        read(method, params)
    assert caught.value.field == field


@settings(max_examples=300)
@given(st.sampled_from(list(places(SEND))[1:]), values)
def test_any_json_anywhere_is_read_or_refused_and_left_unchanged(path, value):
    damaged = holder = copy.deepcopy(SEND)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    before = msgspec.json.encode([damaged, value])
    for params in (damaged, value):
        for method in v03.METHODS:
            with contextlib.suppress(InvalidParams):
                read(method, params)
        with contextlib.suppress(InvalidParams):
            spelling.read(params, a2a.StreamResponse)
        with contextlib.suppress(InvalidParams):
            spelling.read(params, a2a.AgentCard)
    assert msgspec.json.encode([damaged, value]) == before
