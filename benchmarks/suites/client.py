"""Clients.

`RemoteAgent` and the `a2a-sdk` client (default settings, on uvloop) each make one streamed call at a time to
the same server. Both put off part of their loading until first use, so the time to a first answer stands
beside the import time. The tool is the echo skill of the `a2a-sdk` server, in memory.
"""

import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator

import uvloop
from a2a import types
from a2a.client import create_client
from a2a.helpers import get_artifact_text, new_text_message

import meshgate
from benchmarks import servers
from benchmarks.answers import expect
from benchmarks.report import Goal, Result, Sample
from benchmarks.rounds import US, Plan, repeat
from meshgate import Hub, RemoteAgent
from tests.support.hubs import RunningHub

SDK = "sdk-client"
IMPORTS = {US: "from meshgate import RemoteAgent", SDK: "from a2a.client import create_client"}
FIRST_ANSWERS = {
    US: "assert RemoteAgent(URL).send('hi').text == 'hi'",
    SDK: """
import asyncio
from a2a import types
from a2a.helpers import get_artifact_text, new_text_message

async def main():
    request = types.SendMessageRequest(message=new_text_message("hi", role=types.Role.ROLE_USER))
    events = [event async for event in (await create_client(URL)).send_message(request)]
    assert "".join(get_artifact_text(event.artifact_update.artifact) for event in events) == "hi"

asyncio.run(main())""",
}


def run(plan: Plan) -> Iterator[Result]:
    seconds = plan.size(1, 0.3)
    chosen = plan.chosen(US, SDK)
    if not chosen:
        return
    with servers.new_hub(plan) as hub, servers.python_sdk("memory") as sdk:
        remote_url = sdk.url.removesuffix("/rpc")
        callers = {US: _ours, SDK: lambda *arguments: uvloop.run(_theirs(*arguments))}
        for server, url in {"a2a-sdk": remote_url, US: f"{hub.url}/a2a/bench"}.items():
            yield plan.compare(
                f"calls to the {server} server",
                "calls/s",
                {name: callers[name] for name in chosen},
                lambda call, url=url: _rate(call(url, seconds)),
                {SDK: Goal(1)},
            )
        yield plan.compare("import", "ms", {name: IMPORTS[name] for name in chosen}, _fresh, {SDK: Goal(3)})
        scripts = {name: f"URL = {remote_url!r}\n{IMPORTS[name]}\n{FIRST_ANSWERS[name]}" for name in chosen}
        yield plan.compare("import and first answer", "ms", scripts, _fresh)
        if US in chosen:
            yield _batch(plan, hub)
            yield _tool_call(plan, hub, remote_url, seconds)
            yield _status(plan, hub)


def _rate(took: list[float]) -> Sample:
    return Sample.rate(len(took), sum(took), took)


def _echoes(ask: Callable[[str], str], seconds: float) -> list[float]:
    def call() -> None:
        text = uuid.uuid4().hex
        expect(ask(text), text, "the answer")

    call()
    return repeat(call, seconds)


def _ours(url: str, seconds: float) -> list[float]:
    with RemoteAgent(url) as remote:
        return _echoes(lambda text: remote.send(text).text, seconds)


async def _theirs(url: str, seconds: float) -> list[float]:
    async def call() -> float:
        began, text = time.monotonic(), uuid.uuid4().hex
        request = types.SendMessageRequest(message=new_text_message(text, role=types.Role.ROLE_USER))
        events = [event async for event in client.send_message(request)]
        said = "".join(get_artifact_text(event.artifact_update.artifact) for event in events)
        expect(
            (said, events[-1].status_update.status.state),
            (text, types.TaskState.TASK_STATE_COMPLETED),
            "the answer",
        )
        return time.monotonic() - began

    async with await create_client(url) as client:
        await call()
        took, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            took.append(await call())
    return took


def _fresh(code: str) -> Sample:
    """In a new interpreter, less the time that it takes to start."""
    script = f"import time\nbegan = time.monotonic()\n{code}\nprint(time.monotonic() - began)"
    return Sample(float(subprocess.check_output([sys.executable, "-P", "-c", script])) * 1000)


def _batch(plan: Plan, hub: RunningHub) -> Result:
    texts = [uuid.uuid4().hex for _ in range(int(plan.size(2000, 200)))]

    def rate(answers: Callable[[], Iterator[meshgate.Result]]) -> Sample:
        began = time.monotonic()
        expect([answer.text for answer in answers()], texts, "the answers")
        return Sample(len(texts) / (time.monotonic() - began))

    with RemoteAgent(f"{hub.url}/a2a/bench") as remote:
        ways = {"`map`": lambda: remote.map(texts), "`send` in a loop": lambda: map(remote.send, texts)}
        return plan.compare("a batch of calls", "calls/s", ways, rate, subject="`map`")


def _tool_call(plan: Plan, hub: RunningHub, remote_url: str, seconds: float) -> Result:
    hub.act("outbound.create", name="far", agentCardUrl=remote_url)
    with Hub(hub.url, hub.token) as client, RemoteAgent(remote_url) as remote:
        [tool] = client.tools().values()
        return plan.compare(
            "tool call",
            "ms",
            {
                "through the hub": lambda text: tool(prompt=text),
                "direct": lambda text: remote.send(text).text,
            },
            lambda ask: Sample.latency(_echoes(ask, seconds)),
            {"direct": Goal(0.5)},
            subject="through the hub",
        )


def _status(plan: Plan, hub: RunningHub) -> Result:
    def status() -> None:
        done = hub.cli("status")
        expect((done.stderr, "bench" in done.stdout), ("", True), "(its complaint, that it names the agent)")

    def bare() -> None:
        subprocess.run([sys.executable, "-P", "-c", "import requests"], check=True)

    return plan.compare(
        "a command",
        "ms",
        {"`meshgate status`": status, "`import requests`": bare},
        lambda command: Sample.latency(repeat(command, 0, at_least=3)),
        {"`import requests`": Goal(0.5)},
        subject="`meshgate status`",
    )
