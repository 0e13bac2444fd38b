"""MCP over HTTP and over standard input and output, with the official Python client."""

import base64
import json
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from tests.support.hubs import MESHGATE
from tests.ways.common import STRANGER, bearer, new_token, task_of, unique, wait_for_state

pytestmark = pytest.mark.anyio

INBOUNDS = ("shout", "count", "hang", "seen", "mixed", "moody", "orders")
REFUND = {"order_id": 7, "amount": "500"}


@asynccontextmanager
async def over_http(hub, query="", headers=None, **options):
    async with (
        httpx2.AsyncClient(
            headers=hub.admin if headers is None else headers, trust_env=False, timeout=60
        ) as http,
        Client(streamable_http_client(f"{hub.url}/mcp{query}", http_client=http), **options) as client,
    ):
        yield client


def over_stdio(hub, **options):
    words = [*MESHGATE[1:], "mcp", *(f"--inbound={name}" for name in INBOUNDS)]
    return Client(StdioServerParameters(command=MESHGATE[0], args=words, env=hub.env), **options)


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def remotes(ways_hub):
    """The hub's own agents, as outbounds."""
    for name in ("orders", "seen", "hang", "moody"):
        card = f"{ways_hub.url}/a2a/{name}/agent-card.json"
        made = ways_hub.act("outbound.create", name=name, agentCardUrl=card)
        ways_hub.act("outbound.setAuth", id=made["id"], token=ways_hub.token)


def text_of(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


async def in_thread(function, *arguments):
    return await anyio.to_thread.run_sync(function, *arguments)


class User:
    """Answers each elicitation with the next of its answers. None declines."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def __call__(self, _, params):
        self.asked.append(params.message)
        if (answer := self.answers.pop(0)) is None:
            return types.ElicitResult(action="decline")
        return types.ElicitResult(
            action="accept", content=dict.fromkeys(params.requested_schema["properties"], answer)
        )


@pytest.mark.parametrize("connect", [over_http, over_stdio])
async def test_a_client_lists_calls_follows_answers_and_cancels(hub, remotes, connect, mode):
    user, heard = User("yes", None, "yes"), []

    async def hear(progress, total, message):
        heard.append((progress, message))

    async with connect(hub, mode=mode, elicitation_callback=user) as client:
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["orders__refund"].input_schema["required"] == ["order_id", "amount"]
        assert tools["orders__size"].input_schema["required"] == ["invoice"]
        assert tools["orders__refund"].description == "Pays an order back.\n\nOrders and refunds."
        assert tools["a2a__orders__refund"].input_schema == tools["orders__refund"].input_schema
        assert ("release__chat" in tools) == (connect is over_http)

        assert text_of(await client.call_tool("shout__chat", {"prompt": "hi"})) == "HI"
        counted = await client.call_tool("count__chat", {"prompt": "2"}, progress_callback=hear)
        assert text_of(counted) == "0 1 "
        with pytest.raises(MCPError, match="Did you mean 'shout__chat'") as unknown:
            await client.call_tool("shout__chta", {"prompt": "hi"})
        assert unknown.value.code == -32602

        paid = await client.call_tool("orders__refund", REFUND)
        assert paid.structured_content == json.loads(text_of(paid)) == REFUND
        declined = await client.call_tool("orders__refund", REFUND)
        assert declined.is_error and "cancelled" in text_of(declined)
        assert json.loads(text_of(await client.call_tool("a2a__orders__refund", REFUND))) == REFUND
        assert user.asked == ["Refund 500?"] * 3

        for tool in ("hang__chat", "a2a__hang__chat"):
            async with anyio.create_task_group() as calls:
                calls.start_soon(client.call_tool, tool, {"prompt": (text := unique())})
                await in_thread(wait_for_state, hub, "hang", text, "WORKING")
                calls.cancel_scope.cancel()
            await in_thread(wait_for_state, hub, "hang", text, "CANCELED")
        assert text_of(await client.call_tool("shout__chat", {"prompt": "on"})) == "ON"
    assert heard == [(1, "Counting."), (2, "0 "), (3, "1 ")]


async def test_progress_comes_before_the_turn_ends(hub, mode):
    text = unique()

    async def release(progress, total, message):
        await in_thread(hub.send, "release", text)

    async with over_http(hub, mode=mode) as client:
        result = await client.call_tool("hang__chat", {"prompt": text}, progress_callback=release)
    assert text_of(result) == f"{task_of(hub, 'hang', text)['id']} released"


@pytest.mark.parametrize("prefix", ["", "a2a__"])
async def test_without_elicitation_the_model_answers(hub, remotes, mode, prefix):
    async with over_http(hub, mode=mode) as client:
        asked = text_of(await client.call_tool(f"{prefix}moody__chat", {"prompt": "ask"}))
        assert asked.startswith("[input-required] Which one?")
        answer = {"prompt": "this", "taskId": asked.split("'")[1]}
        assert text_of(await client.call_tool(f"{prefix}moody__chat", answer)) == "You said this."
        assert (await client.call_tool(f"{prefix}moody__chat", answer)).is_error

        asked = text_of(await client.call_tool(f"{prefix}orders__refund", REFUND))
        answer = REFUND | {"taskAnswer": "yes", "taskId": asked.split("'")[1]}
        assert "taskAnswer" in asked
        assert json.loads(text_of(await client.call_tool(f"{prefix}orders__refund", answer))) == REFUND


@pytest.mark.parametrize("tool", ["seen__chat", "a2a__seen__chat"])
async def test_calls_are_apart_unless_they_name_one_conversation(hub, remotes, tool):
    name, other = unique(), bearer(new_token(hub, inbounds=["seen"], tools=True))

    async def history(client, text, **more):
        result = await client.call_tool(tool, {"prompt": text} | more)
        return [said[1] for said in json.loads(text_of(result))["history"] if said[0] == "user"]

    async with over_http(hub) as client, over_http(hub, headers=other) as second:
        assert [await history(client, text) for text in "ab"] == [[], []]
        assert [await history(client, text, conversation=name) for text in "cd"] == [[], ["c"]]
        assert await history(second, "e", conversation=name) == []


async def test_results_and_errors_that_a_model_can_mend(hub, mode):
    async with over_http(hub, mode=mode) as client:
        listed = await client.call_tool("orders__receipts", {"order_ids": [1]})
        assert listed.structured_content == {"result": [{"order_id": 1, "amount": "1"}]}
        sized = await client.call_tool("orders__size", {"invoice": {"name": "a.txt", "text": "four"}})
        assert (sized.structured_content, text_of(sized)) == ({"result": 4}, "4")
        clash = {"conversation": "own", "taskId": 1, "a2a_conversation": "ours"}
        assert text_of(await client.call_tool("orders__clash", clash)) == "own 1"
        text, image = (await client.call_tool("mixed__chat", {"prompt": "go"})).content
        assert (text.text.count('{"n":1}'), base64.b64decode(image.data)) == (1, b"\x89PNG")
        for tool, arguments, said in [
            ("orders__refund", {"order_id": "seven", "amount": "1"}, "order_id: Expected `int`"),
            ("orders__size", {"invoice": __file__}, "invoice: Expected `object`"),
            ("shout__chat", {"text": "hi"}, "`text`"),
            ("shout__chat", {"prompt": "hi", "files": [__file__]}, "`files`"),
            ("shout__chat", {"prompt": "hi", "conversation": "a\n"}, "schema"),
            ("moody__chat", {"prompt": "no"}, "rejected: Not today."),
            ("moody__chat", {"prompt": "crash"}, "The agent failed"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error and said in text_of(result) and "secret" not in text_of(result)


async def test_a_token_sees_and_calls_only_what_it_may(hub, remotes):
    async with over_http(hub) as client:
        foreign_task = text_of(await client.call_tool("moody__chat", {"prompt": "ask"})).split("'")[1]
    async with over_http(hub, headers=bearer(new_token(hub, inbounds=["moody"])) | STRANGER) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["moody__chat"]
        assert (await client.call_tool("moody__chat", {"prompt": "mine", "taskId": foreign_task})).is_error
        with pytest.raises(MCPError, match="not for this agent"):
            await client.call_tool("shout__chat", {"prompt": "hi"})
        with pytest.raises(MCPError, match="no tool"):
            await client.call_tool("a2a__seen__chat", {"prompt": "hi"})
    task = hub.rpc("moody", "GetTask", {"id": foreign_task}, headers=hub.admin)["result"]
    assert task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"


async def test_the_tools_follow_the_inbounds(hub):
    made = hub.act("inbound.create", name="Second shout", preset="shout")["id"]
    async with over_http(hub, f"?inbound={made}", headers={}, cache=None) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == [f"{made}__chat"]
        assert text_of(await client.call_tool(f"{made}__chat", {"prompt": "a"})) == "A"
        hub.act("inbound.remove", id=made)
        with pytest.raises(MCPError, match="not one that this caller may use"):
            await client.call_tool(f"{made}__chat", {"prompt": "a"})


def test_the_command_names_a_wrong_inbound_and_needs_something_to_offer(hub):
    assert "Did you mean 'shout'" in hub.cli("mcp", "--inbound", "shuot", input="").stderr
    assert "Give --as NAME" in hub.cli("mcp", input="").stderr


def mail_of(result):
    return [json.loads(line) for line in text_of(result).splitlines() if line.startswith('{"ref"')]


async def test_the_query_adds_the_mesh_tools(hub, mode):
    name = unique()[:12]
    async with over_http(hub, f"?project=main&as={name}", mode=mode) as client:
        assert name in client.instructions
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools[:4]] == ["a2a_inbox", "a2a_peers", "a2a_message", "a2a_history"]
        assert "path" not in json.dumps([tool.input_schema for tool in tools])
        peers = text_of(await client.call_tool("a2a_peers")).splitlines()
        assert peers[:2] == [
            "orders: Orders and refunds.",
            "  skill refund(order_id: integer, amount: decimal): Pays an order back.",
        ]
        assert peers[-1] == "shout: Answers in capitals."

        message = {"target": {"type": "agent", "name": "orders"}, "text": "{}", "skill": "size"}
        refused = await client.call_tool("a2a_message", message | {"attachments": [__file__]})
        assert refused.is_error and "Expected `object`" in text_of(refused)
        sent = await client.call_tool(
            "a2a_message", message | {"attachments": [{"name": "a", "text": "123"}]}
        )
        [answer] = mail_of(sent) or mail_of(await client.call_tool("a2a_inbox", {"wait_seconds": 20}))
        assert (answer["from"], answer["text"], answer["state"]) == ("orders", "3", "completed")
        assert text_of(await client.call_tool("a2a_inbox")) == "No messages."
        [own] = mail_of(await client.call_tool("a2a_history", {"from": name}))
        assert own["attachments"] == [{"name": "a", "size": 3}]


async def test_mail_is_never_where_an_assistant_would_cut_it(hub):
    name, long = unique()[:12], "".join(f"{number} " for number in range(15_000))

    def post(text):
        body = {"project": "main", "from": "dana", "to": name, "text": text, "queue": True}
        hub.http.post(f"{hub.url}/v1/messages", json=body).raise_for_status()

    async with over_http(hub, f"?project=main&as={name}") as client:
        post("first")
        for tool, arguments in (("moody__chat", {"prompt": "long"}), ("orders__receipts", {"order_ids": []})):
            result = await client.call_tool(tool, arguments)
            assert result.content[-1].text == "Messages are waiting for you: 1. Call a2a_inbox."
        assert mail_of(await client.call_tool("a2a_inbox", {"peek": True}))[0]["text"] == "first"
        assert mail_of(await client.call_tool("shout__chat", {"prompt": "a"}))[0]["text"] == "first"
        post(long)
        pieces = [text_of(await client.call_tool("a2a_inbox", {"offset": at})) for at in (0, 30_000, 60_000)]
        assert json.loads("".join(piece.splitlines()[1] for piece in pieces))["text"] == long
        assert "offset 30000" in pieces[0] and max(map(len, pieces)) < 31_000
        assert text_of(await client.call_tool("a2a_inbox")) == "No messages."
