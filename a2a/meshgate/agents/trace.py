"""Spans around tool calls, and events for a caller who asked to see them."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from meshgate import tracing
from meshgate.agents.runtime.run import Run
from meshgate.client.tools import Tool
from meshgate.wire import states
from meshgate.wire.text import iso, new_id, now_us, printable
from meshgate.wire.worker import Trace

MAX_PREVIEW = 200

_MAX_DEPTH = 4
_MAX_ITEMS = 20
_SECRET = re.compile(r"secret|token|pass|pwd|key|auth|credential|cookie|bearer|signature", re.IGNORECASE)


def traced(tool: Tool, run: Run) -> Tool:
    """The tool with a span round each call, and with events if the caller asked for them."""
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool.name}

    def in_span(arguments: dict[str, Any]) -> str:
        with tracing.span(f"execute_tool {tool.name}", attributes):
            return call(arguments) if run.start.trace else tool.run(arguments)

    def call(arguments: dict[str, Any]) -> str:
        def report(phase: str, status: str, **more: object) -> None:
            event = {"callId": call_id, "tool": tool.name, "phase": phase, "status": status}
            if not run.catching_up:
                run.send(Trace(*run.ids, 0, event | {"timestamp": iso(now_us())} | more))

        call_id, began, status = new_id(), time.monotonic(), "error"
        report("start", "running", argsPreview=preview(arguments))
        try:
            text = tool.run(arguments)
            status = "error" if getattr(text, "state", "") in states.UNSUCCESSFUL else "ok"
            return text
        finally:
            report("end", status, durationMs=round((time.monotonic() - began) * 1000))

    return replace(tool, run=in_span)


def preview(arguments: Mapping[str, Any]) -> str:
    """Short JSON, without the values whose key suggests a secret."""
    text = printable(json.dumps(_hidden(arguments, _MAX_DEPTH), ensure_ascii=False))
    return text if len(text) <= MAX_PREVIEW else text[: MAX_PREVIEW - 1] + "…"


def _hidden(value: object, depth: int) -> object:
    if isinstance(value, str):
        return value[:MAX_PREVIEW]
    if value is None or isinstance(value, int | float):
        return value
    if depth and isinstance(value, Mapping):
        return {
            str(key): "[hidden]" if _SECRET.search(str(key)) else _hidden(item, depth - 1)
            for key, item in list(value.items())[:_MAX_ITEMS]
        }
    if depth and isinstance(value, list | tuple):
        return [_hidden(item, depth - 1) for item in value[:_MAX_ITEMS]]
    return f"<{type(value).__name__}>"
