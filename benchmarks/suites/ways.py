"""Chat Completions and MCP.

Blocking calls to an echo agent at 32 connections, each with its own text. On meshgate each is a task that a
separate worker runs, synced to SQLite before the answer, whichever way it comes in. `mcp-sdk` is the official
Python MCP server under uvicorn with uvloop and httptools, with its defaults and a plain function, as our
agent is. `mcp-sdk-tuned` has an async function, JSON answers and no structured content. Neither stores
anything. All speak MCP 2026-07-28.
"""

import contextlib
import itertools
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from benchmarks import answers, load, servers
from benchmarks.report import Goal, Result, Sample
from benchmarks.rounds import Plan
from tests.support.hubs import clean_env, free_port

CONNECTIONS = 32
WITHIN_A_FIFTH = Goal(0.8)
_PEERS = {"mcp-sdk": [], "mcp-sdk-tuned": ["tuned"]}
_BLANK = "?" * 32
_MCP_VERSION = "2026-07-28"

Target = tuple[str, load.Job]


class _Said(msgspec.Struct):
    content: str


class _Choice(msgspec.Struct):
    message: _Said


class _Completion(msgspec.Struct):
    choices: tuple[_Choice]


class _ToolResult(msgspec.Struct):
    content: tuple[answers.Part]


class _ToolAnswer(msgspec.Struct):
    result: _ToolResult


def run(plan: Plan) -> Iterator[Result]:
    with servers.new_hub(plan) as hub, contextlib.ExitStack() as stack:
        a2a = servers.ours(hub).url
        ours = {
            "SendMessage": (a2a, load.echo(a2a)),
            "Chat Completions": _chat(f"{hub.url}/v1/chat/completions"),
            "MCP": _tool_call(f"{hub.url}/mcp"),
        }
        theirs = {}
        for name in plan.chosen(*_PEERS):
            port = free_port()
            command = [sys.executable, str(servers.PEERS / "mcp_server.py"), str(port), *_PEERS[name]]
            stack.enter_context(servers.listening(command, port, env=clean_env()))
            theirs[name] = _tool_call(f"http://127.0.0.1:{port}/mcp")
        for target in (ours | theirs).values():
            _measure(target, plan.size(1, 0.2))
        goals = {"SendMessage": WITHIN_A_FIFTH, "mcp-sdk": Goal(2), "mcp-sdk-tuned": Goal(aim=2)}
        for subject, others in (("Chat Completions", {}), ("MCP", theirs)):
            yield plan.compare(
                f"{subject}, {CONNECTIONS} connections",
                "requests/s",
                {subject: ours[subject], "SendMessage": ours["SendMessage"], **others},
                lambda target: _measure(target, plan.size(1.5, 0.5)),
                goals,
                subject=subject,
            )


def _measure(target: Target, seconds: float) -> Sample:
    return load.hammer(dict([target]), CONNECTIONS, seconds)


def _chat(url: str) -> Target:
    body = msgspec.json.encode({"model": "bench", "messages": [{"role": "user", "content": _BLANK}]})
    return url, _echo(load.request(url, body), _Completion, lambda got: got.choices[0].message.content)


def _tool_call(url: str) -> Target:
    prefix = "io.modelcontextprotocol"
    meta = {f"{prefix}/protocolVersion": _MCP_VERSION, f"{prefix}/clientCapabilities": {}}
    body = load.rpc("tools/call", {"name": "bench__chat", "arguments": {"prompt": _BLANK}, "_meta": meta})
    headers = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": _MCP_VERSION,
        "Mcp-Method": "tools/call",
        "Mcp-Name": "bench__chat",
    }
    return url, _echo(load.request(url, body, headers), _ToolAnswer, lambda got: got.result.content[0].text)


def _echo(template: bytes, shape: type, text_in: Callable[[Any], str]) -> load.Job:
    keys = map(f"{uuid.uuid4().hex[:20]}{{:012}}".format, itertools.count())

    def job() -> tuple[bytes, Callable[[bytes], object]]:
        key = next(keys)
        filled = template.replace(_BLANK.encode(), key.encode())
        return filled, lambda body: answers.expect(text_in(answers.decoded(body, shape)), key, "the answer")

    return job
