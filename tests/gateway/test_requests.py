"""How requests are read: spellings, versions, media types, malformed input and limits."""

import http.client
import json

import pytest

from tests.gateway.caller import ROUTES, Refusal, answer, parts, publish, refused, state, text
from tests.support.hubs import message

JSON = {"Content-Type": "application/json"}
MAX_BODY = 8 << 20


def post(caller, body, headers=JSON, **options):
    """Sends bytes to where this binding takes a message."""
    url = caller.url if caller.binding == "JSONRPC" else f"{caller.url}/message:send"
    return caller.http.post(url, data=body, headers=headers, timeout=30, **options)


def body_for(caller, **fields):
    params = {"message": message("say hi", **fields)}
    wrapped = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    return json.dumps(wrapped if caller.binding == "JSONRPC" else params).encode()


def without(name):
    return {key: value for key, value in message().items() if key != name}


def test_every_valid_spelling_is_read(hub, binding):
    sent = [
        {"text": "", "raw": None, "future": 1},
        {"raw": "-_8", "media_type": "image/png", "filename": "a.png"},
        *({"data": value} for value in (None, 0, "s", [], {"message_id": None})),
    ]
    spelt = {"message_id": "m", "context_id": "c", "task_id": None, "role": 1, "parts": sent, "kind": "x"}
    params = {"message": spelt, "configuration": {"return_immediately": None}, "tenant": "t", "new": []}
    task = publish(hub, "mirror", binding).call("SendMessage", params)["task"]
    seen, file = parts(task)
    assert seen["data"]["data"] == [None, 0, "s", [], {"message_id": None}]
    assert file == {"raw": "+/8=", "mediaType": "image/png", "filename": "a.png"}
    [kept] = task["history"]
    assert kept.keys() == {"messageId", "contextId", "taskId", "role", "parts"}
    assert (kept["role"], kept["contextId"], kept["parts"][0]) == ("ROLE_USER", "c", {"text": ""})


@pytest.mark.parametrize("one", [1, 1.0, "1", "1.0", "1e0"])
def test_an_integer_may_be_written_as_protobuf_peers_write_it(caller, one):
    task = caller.send(taskId=caller.send("ask Well?")["id"])
    assert len(caller.get(task, history_length=one)["history"]) == 1


def test_an_enum_may_be_a_number(caller):
    caller.send()
    failed = caller.send("fail no")
    assert [task["id"] for task in caller.list(status=4)["tasks"]] == [failed["id"]]


MALFORMED_SENDS = [
    ({}, "message"),
    ({"message": None}, "message"),
    ({"message": "hi"}, "message"),
    ({"message": without("messageId")}, "message.messageId"),
    ({"message": without("role")}, "message.role"),
    ({"message": without("parts")}, "message.parts"),
    *(({"message": message(messageId=bad)}, "message.messageId") for bad in ("", 5, "x" * 513)),
    *(({"message": message(role=bad)}, "message.role") for bad in ("user", "ROLE_AGENT", 0, 9, True)),
    *(({"message": message(parts=bad)}, "message.parts") for bad in ([], {}, "hi", [{"text": ""}] * 1001)),
    *(
        ({"message": message(parts=[bad])}, "message.parts[0]")
        for bad in ({}, None, "hi", {"text": "a", "url": "b"}, {"kind": "file", "file": {}})
    ),
    ({"message": message(parts=[{"text": 5}])}, "message.parts[0].text"),
    ({"message": message(parts=[{"text": "a"}, {"raw": "!!"}])}, "message.parts[1].raw"),
    ({"message": message(contextId="a\0b")}, "message.contextId"),
    ({"message": message(taskId=[])}, "message.taskId"),
    ({"message": message(metadata=[])}, "message.metadata"),
    ({"message": message(referenceTaskIds=[1])}, "message.referenceTaskIds[0]"),
    ({"message": message(), "configuration": 1}, "configuration"),
    *(
        ({"message": message(), "configuration": {name: bad}}, f"configuration.{name}{below}")
        for name, bad, below in [
            ("historyLength", -1, ""),
            ("historyLength", 1.5, ""),
            ("historyLength", 2**31, ""),
            ("returnImmediately", "yes", ""),
            ("acceptedOutputModes", "text/plain", ""),
            ("taskPushNotificationConfig", {}, ".url"),
            ("taskPushNotificationConfig", {"url": "nowhere"}, ".url"),
        ]
    ),
]


@pytest.mark.parametrize("operation", ["SendMessage", "SendStreamingMessage"])
def test_a_malformed_send_names_its_field_and_creates_nothing(caller, operation):
    for params, field in MALFORMED_SENDS:
        with refused("INVALID_PARAMS", field):
            caller.call(operation, params)
    assert caller.list()["totalSize"] == 0


def test_other_malformed_requests_name_their_field(caller):
    task = caller.send()["id"]
    for operation, params, field in [
        ("GetTask", {"id": task, "historyLength": -1}, "historyLength"),
        ("GetTask", {"id": task, "historyLength": "many"}, "historyLength"),
        ("GetTask", {"id": "a\0b"}, "id"),
        *(("ListTasks", {"pageSize": bad}, "pageSize") for bad in (0, -1, 101, "x")),
        ("ListTasks", {"pageToken": "made up"}, "pageToken"),
        ("ListTasks", {"status": "done"}, "status"),
        ("ListTasks", {"status": 99}, "status"),
        ("ListTasks", {"statusTimestampAfter": "yesterday"}, "statusTimestampAfter"),
        ("ListTasks", {"statusTimestampAfter": "2025-01-01T00:00:00"}, "statusTimestampAfter"),
        ("ListTasks", {"includeArtifacts": "perhaps"}, "includeArtifacts"),
        ("CreateTaskPushNotificationConfig", {"taskId": task}, "url"),
        ("ListTaskPushNotificationConfigs", {"taskId": task, "pageSize": -1}, "pageSize"),
    ]:
        with refused("INVALID_PARAMS", field):
            caller.call(operation, params)


def test_a_missing_id_is_a_malformed_request_not_a_missing_task(actor, receiver):
    task = actor.send()["id"]
    for operation, params, field in [
        ("GetTask", {}, "id"),
        ("CancelTask", {}, "id"),
        ("SubscribeToTask", {}, "id"),
        ("CreateTaskPushNotificationConfig", {"url": receiver.url}, "taskId"),
        ("ListTaskPushNotificationConfigs", {}, "taskId"),
        ("GetTaskPushNotificationConfig", {"taskId": task}, "id"),
        ("DeleteTaskPushNotificationConfig", {"taskId": task}, "id"),
    ]:
        for absent in ({}, {field: ""}, {field: None}):
            with refused("INVALID_PARAMS", field):
                actor.call(operation, params | absent)


@pytest.mark.parametrize("body", [b"{", b"hello", b'{"a":NaN}', b'"\xff"', b'"\\ud800"', b"{} {}"])
def test_what_is_not_json_is_a_parse_error(caller, body):
    with refused("JSON_PARSE"):
        answer(post(caller, body))


@pytest.mark.parametrize("body", [b"[]", b'[{"jsonrpc":"2.0","id":1,"method":"ListTasks"}]', b"5", b"null"])
def test_a_request_is_one_object(caller, body):
    with refused("INVALID_REQUEST"):
        answer(post(caller, body))


@pytest.mark.parametrize(
    ("change", "reason", "echoed"),
    [
        ({"jsonrpc": "1.0"}, "INVALID_REQUEST", 4),
        ({"jsonrpc": None}, "INVALID_REQUEST", 4),
        ({"method": None}, "INVALID_REQUEST", 4),
        ({"method": ["GetTask"]}, "INVALID_REQUEST", 4),
        ({"id": {}}, "INVALID_REQUEST", None),
        ({"id": True}, "INVALID_REQUEST", None),
        ({"method": "Levitate"}, "METHOD_NOT_FOUND", 4),
        ({"params": []}, "INVALID_PARAMS", 4),
    ],
)
def test_json_rpcs_own_errors_are_kept_apart(actor, change, reason, echoed):
    response = actor.http.post(actor.url, json={"jsonrpc": "2.0", "id": 4, "method": "ListTasks"} | change)
    with refused(reason):
        answer(response)
    assert response.json()["id"] == echoed


@pytest.mark.parametrize("request_id", [0, -1, 2**70, 1.5, "", 'a"\n%d', None])
def test_the_request_id_is_echoed_in_answers_and_events(actor, request_id):
    request = {"jsonrpc": "2.0", "id": request_id, "params": {"message": message("say hi")}}
    assert actor.http.post(actor.url, json=request | {"method": "SendMessage"}).json()["id"] == request_id
    lines = actor.http.post(actor.url, json=request | {"method": "SendStreamingMessage"}).text.split("\n")
    assert {json.loads(line[5:])["id"] for line in lines if line.startswith("data:")} == {request_id}


def test_a_wrong_route_or_verb_says_what_would_do(actor):
    with refused("METHOD_NOT_FOUND"):
        answer(actor.http.post(f"{actor.url}/message:shout", json={}))
    for verb, path, allowed in [
        ("GET", "", "POST"),
        ("GET", "/message:send", "POST"),
        ("GET", "/tasks/t:cancel", "POST"),
        ("DELETE", "/tasks/t", "GET"),
        ("PUT", "/tasks/t/pushNotificationConfigs", "POST, GET"),
    ]:
        response = actor.http.request(verb, actor.url + path)
        assert (response.status_code, response.headers["Allow"]) == (405, allowed)


def test_a_trailing_slash_is_answered_without_a_redirect(actor):
    response = actor.http.post(f"{actor.url}/", body_for(actor), headers=JSON, allow_redirects=False)
    assert text(answer(response)["task"]) == "hi"


def test_the_path_names_the_task_whatever_the_body_says(actor):
    first, second = actor.send("ask Well?"), actor.send("ask Well?")
    actor.http.post(f"{actor.url}/tasks/{first['id']}:cancel", json={"id": second["id"]})
    assert (state(actor.get(first)), state(actor.get(second))) == ("CANCELED", "INPUT_REQUIRED")
    assert state(actor.http.post(f"{actor.url}/tasks/{second['id']}:cancel").json()) == "CANCELED"


@pytest.mark.parametrize(
    ("headers", "media_type"),
    [
        (JSON, "application/json"),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, "application/json"),
        ({"Content-Type": "application/a2a+json"}, "application/a2a+json"),
        (JSON | {"Accept": "application/a2a+json"}, "application/a2a+json"),
    ],
)
def test_the_answer_has_the_media_type_that_the_request_names(caller, headers, media_type):
    response = post(caller, body_for(caller), headers)
    assert (text(answer(response)["task"]), response.headers["Content-Type"]) == ("hi", media_type)


@pytest.mark.parametrize("media_type", [None, "text/plain", "application/x-www-form-urlencoded"])
def test_a_body_that_is_not_labelled_json_is_refused(caller, media_type):
    refusal = Refusal(post(caller, body_for(caller), {"Content-Type": media_type}))
    assert (refusal.status, refusal.error["code"]) == (415, -32005 if caller.binding == "JSONRPC" else 415)
    assert caller.list()["totalSize"] == 0


@pytest.mark.parametrize("operation", ROUTES)
def test_each_operation_refuses_an_unknown_version_before_it_looks_at_the_shape(caller, operation):
    with refused("VERSION_NOT_SUPPORTED"):
        caller.call(operation, {"id": "t", "taskId": "t"}, {"A2A-Version": "7.3"})


def test_only_the_major_and_minor_version_count(caller):
    for version in ("1.0", "1.0.4", ""):
        assert text(caller.send(headers={"A2A-Version": version})) == "hi"
    for version in ("1", "1.1", "1.00", "0.2", "2.0", "latest"):
        with refused("VERSION_NOT_SUPPORTED"):
            caller.send(headers={"A2A-Version": version})
    assert answer(post(caller, body_for(caller), params={"A2A-Version": "1.0"}))
    with refused("VERSION_NOT_SUPPORTED"):
        answer(post(caller, body_for(caller), params={"A2A-Version": "7.3"}))


def test_a_body_may_fill_the_limit_and_no_more(caller):
    body = body_for(caller, metadata={"pad": ""})
    full = body.replace(b'"pad": ""', b'"pad": "%b"' % (b"x" * (MAX_BODY - len(body))))
    assert text(answer(post(caller, full))["task"]) == "hi"
    assert post(caller, full + b" ").status_code == 413
    assert post(caller, iter([full, b" " * 1000])).status_code == 413  # chunked
    assert caller.list(historyLength=0)["totalSize"] == 1


def test_json_that_would_hold_the_hub_up_is_refused_and_text_like_it_is_not(caller):
    def with_metadata(value):
        return body_for(caller, metadata={"a": "@"}).replace(b'"@"', value)

    arrays = b"[%b[]]" % (b"[]," * 2_000_000)
    for value, said in [(arrays, "400,000 values"), (b"[%b0]" % ((b"9" * 401 + b",") * 1000), "400 digits")]:
        response = post(caller, with_metadata(value))
        assert (response.status_code, said in response.text) == (413, True)
    assert text(answer(post(caller, with_metadata(b'"%b"' % arrays)))["task"]) == "hi"
    assert caller.list(historyLength=0)["totalSize"] == 1


def test_a_chunked_body_is_read(caller):
    body = body_for(caller)
    assert text(answer(post(caller, iter([body[:9], body[9:]])))["task"]) == "hi"


def test_a_body_far_over_the_limit_is_refused_before_it_is_sent(hub, actor):
    connection = http.client.HTTPConnection("127.0.0.1", hub.port, timeout=10)
    connection.request("POST", f"/a2a/{actor.id}", headers=JSON | {"Content-Length": str(10**12)})
    response = connection.getresponse()
    assert (response.status, "8,388,608" in response.read().decode()) == (413, True)
    connection.close()


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_json_may_be_64_levels_deep_and_no_more(caller, opening, closing):
    def nested(depth):
        inner = depth - (4 if caller.binding == "JSONRPC" else 3)
        return body_for(caller, metadata={"a": "@"}).replace(b'"@"', opening * inner + b"1" + closing * inner)

    task = answer(post(caller, nested(64)))["task"]
    assert text(task) == "hi"
    for depth in (65, 900, 150_000):
        with refused("INVALID_REQUEST"):
            answer(post(caller, nested(depth)))
    assert caller.list()["totalSize"] == 1
