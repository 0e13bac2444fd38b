"""Whatever one field of a request is changed to, the answer is in that protocol's shape and is no fault."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ways.mcp_requests import stateless

ODD = st.sampled_from(
    [
        None,
        True,
        -1,
        1.5,
        2**70,
        "",
        "\0",
        "é\n",
        "data:",
        "data:,%ff",
        "http://[",
        "x" * 600,
        [],
        [[]],
        {},
        {"": {}},
    ]
)
CHAT = {
    "model": "seen",
    "stream": False,
    "stream_options": {"include_usage": True},
    "metadata": {"skill": "chat"},
    "messages": [
        {"role": "system", "content": [{"type": "text", "text": "a"}]},
        {
            "role": "user",
            "content": [
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}},
                {"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}},
                {"type": "file", "file": {"filename": "a", "file_data": "AA=="}},
            ],
        },
    ],
}
FILE = {"name": "a", "text": "b", "mediaType": "text/plain"}
ANSWER = {"answer": {"action": "accept", "content": {"answer": "yes"}}}
TO_SHOUT = {"target": {"type": "agent", "name": "shout"}, "text": "a", "skill": "chat", "attachments": [FILE]}
TOOL_CALLS = [
    {"name": "orders__size", "arguments": {"invoice": FILE, "conversation": "a", "taskId": None}},
    {"name": "moody__chat", "arguments": {}, "requestState": '["a","b"]', "inputResponses": ANSWER},
    {"name": "a2a_message", "arguments": TO_SHOUT | {"replyTo": None, "messageId": None}},
    {"name": "a2a_history", "arguments": {"before": None, "from": None, "limit": 1}},
    {"name": "a2a_inbox", "arguments": {"limit": 1, "peek": True, "offset": 0}},
]


def paths(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield [key]
        if isinstance(inner, dict | list):
            yield from ([key, *path] for path in paths(inner))


def changed(data, body):
    *steps, last = data.draw(st.sampled_from(list(paths(body))))
    place = body = copy.deepcopy(body)
    for step in steps:
        place = place[step]
    place[last] = data.draw(ODD)
    return body


@settings(max_examples=80)
@given(st.data())
def test_chat_completions(hub, data):
    answer = hub.http.post(f"{hub.url}/v1/chat/completions", json=changed(data, CHAT))
    assert answer.status_code in (200, 400, 404), answer.text
    assert answer.ok or answer.json()["error"].keys() == {"message", "type", "param", "code"}


@pytest.mark.parametrize("params", TOOL_CALLS, ids=lambda params: params["name"])
@settings(max_examples=30)
@given(data=st.data())
def test_mcp(hub, params, data):
    body, headers = stateless("tools/call", params)
    answer = hub.http.post(
        f"{hub.url}/mcp?project=main&as=generated", json=changed(data, body), headers=headers
    )
    assert answer.status_code in (200, 400), answer.text
    assert "result" in answer.json() or answer.json()["error"]["code"] in (-32600, -32602, -32020, -32022)
