"""`meshgate mcp`, with the official MCP client over stdio."""

import base64
import json
import signal
import subprocess
from contextlib import nullcontext

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ToolListChangedNotification

from meshgate import File, Hub
from tests.remote.fake import CARD, Fake, http, silence
from tests.support.hubs import MESHGATE, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def assistant(hub, project, *arguments, cwd=None, **options):
    words = [*MESHGATE[1:], "mcp", project, "--as", "coder", *map(str, arguments)]
    return Client(StdioServerParameters(command=MESHGATE[0], args=words, env=hub.env, cwd=cwd), **options)


def text_of(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def mail_of(result):
    return [json.loads(line) for line in text_of(result).splitlines() if line.startswith('{"ref"')]


async def arrived(client, count):
    with anyio.fail_after(15):
        while len(mail_of(await client.call_tool("a2a_inbox", {"peek": True, "wait_seconds": 5}))) < count:
            pass


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_assistant_joins_sends_and_is_answered(mesh_hub, join, project, tmp_path, mode):
    bob = join("bob")
    (tmp_path / "patch.diff").write_text("+1")
    async with assistant(mesh_hub, project, cwd=tmp_path, mode=mode) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names[:4] == ["a2a_inbox", "a2a_peers", "a2a_message", "a2a_history"]
        message = {"target": {"type": "agent", "name": "bob"}, "text": "review?"}
        refused = await client.call_tool("a2a_message", message | {"attachments": [__file__]})
        assert refused.is_error and "outside" in text_of(refused)
        assert not (await client.call_tool("a2a_message", message | {"attachments": ["patch.diff"]})).is_error
        question = bob.receive()
        assert question.files[0].content == b"+1"
        answer = bob.reply(question, "fine", files=[File("notes", "none")])
        await arrived(client, 1)
        assert answer.outcomes == {}
        result = await client.call_tool("a2a_peers")
        (mail,) = mail_of(result)
        assert (result.content[0].text, mail["text"], mail["replyTo"]) == ("bob", "fine", question.ref)
        assert File.of(mail["attachments"][0]["path"]).content == b"none"
        assert answer.wait() == {"coder": "delivered"}
        assert text_of(await client.call_tool("a2a_inbox")) == "No messages."
        with pytest.raises(MCPError, match="Did you mean 'a2a_peers'") as unknown:
            await client.call_tool("a2a_peer")
        assert unknown.value.code == -32602


async def test_an_assistant_that_was_closed_misses_nothing(mesh_hub, join, project):
    bob = join("bob")
    join("coder").close()
    for text in ("a", "b", "c" * 20_000, "d" * 20_000):
        bob.send("coder", text, queue=True)
    async with assistant(mesh_hub, project) as client:
        await arrived(client, 3)
        assert bob.hub.roster(project).mailboxes == {"coder": 4}
        assert [mail["text"] for mail in mail_of(await client.call_tool("a2a_inbox", {"limit": 1}))] == ["a"]
    until(lambda: bob.hub.roster(project).mailboxes == {"coder": 3} and not bob.peers())
    async with assistant(mesh_hub, project) as client:
        await arrived(client, 2)
        pages = [await client.call_tool("a2a_inbox", {"wait_seconds": 15}) for _ in range(2)]
        assert [[mail["text"][0] for mail in mail_of(page)] for page in pages] == [["b", "c"], ["d"]]


async def test_mail_does_not_ride_behind_a_long_result(mesh_hub, join, project):
    bob = join("bob")
    bob.broadcast("x" * 200_000)
    async with assistant(mesh_hub, project) as client:
        sent = bob.send("coder", "hi", queue=True)
        await arrived(client, 1)
        long = await client.call_tool("a2a_history")
        assert long.content[-1].text == "Messages are waiting for you: 1. Call a2a_inbox."
        assert [mail["text"] for mail in mail_of(await client.call_tool("a2a_inbox"))] == ["hi"]
        assert sent.wait() == {"coder": "delivered"}


async def test_a_cancelled_call_takes_no_message(mesh_hub, join, project):
    bob = join("bob")
    async with assistant(mesh_hub, project) as client:
        with anyio.move_on_after(0.3):
            await client.call_tool("a2a_inbox", {"wait_seconds": 30})
        await client.call_tool("a2a_peers")
        bob.send("coder", "hi")
        await arrived(client, 1)
        await client.list_tools()
        assert len(mail_of(await client.call_tool("a2a_inbox"))) == 1


async def test_an_assistant_calls_remote_skills(agents_hub, project):
    for name in ("shout", "grumpy", "reverse"):
        card = f"{agents_hub.url}/a2a/{name}/agent-card.json"
        agents_hub.act("outbound.create", name=f"mcp-{name}", agentCardUrl=card)
    async with assistant(agents_hub, project) as client:
        names = {tool.name.split("__")[1]: tool.name for tool in (await client.list_tools()).tools[4:]}
        assert text_of(await client.call_tool(names["mcp-shout"], {"prompt": "hi"})) == "HI"
        failed = await client.call_tool(names["mcp-grumpy"], {"prompt": "hi"})
        assert failed.is_error and "not today" in text_of(failed)
        said, file = (await client.call_tool(names["mcp-reverse"], {"prompt": "hi"})).content
        assert (said.text.count('{"files":0}'), base64.b64decode(file.resource.blob)) == (1, b"none")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_it_says_when_the_remote_skills_change(agents_hub, project, mode):
    told = anyio.Event()

    async def hear(message):
        if isinstance(message, ToolListChangedNotification):
            told.set()

    async with assistant(agents_hub, project, mode=mode, message_handler=hear) as client:
        assert client.server_capabilities.tools.list_changed
        async with client.listen(tools_list_changed=True) if mode == "auto" else nullcontext():
            before = (await client.list_tools()).tools
            card = f"{agents_hub.url}/a2a/shout/agent-card.json"
            agents_hub.act("outbound.create", name=f"late-{mode}", agentCardUrl=card)
            with anyio.fail_after(30):
                await told.wait()
        added = [tool.name for tool in (await client.list_tools()).tools if tool not in before]
        assert added == [f"a2a__late-{mode}__chat"]


async def test_many_slow_calls_do_not_keep_it_from_listening(mesh_hub, project, stack):
    with Fake() as slow:
        slow.on(CARD, http(200, slow.card() | {"skills": [{"id": "wait", "name": "wait"}]}))
        slow.on("SendStreamingMessage", silence)
        made = mesh_hub.act("outbound.create", name="slow", agentCardUrl=slow.url, timeoutMs=600_000)
        stack.callback(mesh_hub.act, "outbound.remove", id=made["id"])  # its port will be another test's
        async with assistant(mesh_hub, project) as client, anyio.create_task_group() as calls:
            for _ in range(45):  # anyio's own pool has 40 threads
                calls.start_soon(client.call_tool, "a2a__slow__wait", {"prompt": "hi", "taskId": "t1"})
            with anyio.fail_after(30):
                while len(slow.seen["SendStreamingMessage"]) < 45:
                    await anyio.sleep(0.05)
                assert text_of(await client.call_tool("a2a_inbox")) == "No messages."
            calls.cancel_scope.cancel()


async def test_it_starts_while_the_hub_is_down(mesh_hub, project, relay):
    relay.refusing = True
    async with assistant(mesh_hub, project, "--hub", relay.url) as client:
        assert len((await client.list_tools()).tools) == 4
        down = await client.call_tool("a2a_peers")
        assert down.is_error and "Cannot reach the hub" in text_of(down)
        relay.refusing = False
        with anyio.fail_after(30):
            while (await client.call_tool("a2a_peers")).is_error:
                await anyio.sleep(0.05)


@pytest.mark.parametrize("how", ["end of input", signal.SIGTERM, signal.SIGINT])
def test_it_leaves_quietly(mesh_hub, project, how):
    command = [*MESHGATE, "mcp", project, "--as", "coder"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=mesh_hub.env, **pipes) as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["id"] == 1
        process.stdin.close() if how == "end of input" else process.send_signal(how)
        process.wait(30)
        assert process.stderr.read() == b""
    until(lambda: not Hub(mesh_hub.url).roster(project).peers)
