"""Tracing. A `traceparent` is always passed on; spans are made only where OpenTelemetry is set up.

The hub makes one span for each turn, from its message to its end. The worker makes one below that for each
run of the agent's function, and the agent's own spans, its steps and its calls lie inside that one.
"""

import functools
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

from meshgate.wire.worker import Start

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

    from meshgate.tracing.spans import RunSpans
    from meshgate.tracing.turns import TurnSpans

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_NOTHING = nullcontext()

log = logging.getLogger("meshgate")

on_hub: "TurnSpans | None" = None  # on a hub that traces
_runs: "RunSpans | None" = None  # on a worker that traces
_provider: "TracerProvider | None" = None  # if we made it
_passed_on: ContextVar[str] = ContextVar("traceparent", default="")


def start(role: Literal["hub", "worker"]) -> None:
    """Turns spans on, if the `OTEL_*` variables ask for them or a loaded agent has set up a provider."""
    global on_hub, _runs, _provider
    exporter = _variable("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(_variable, _ENDPOINTS)) else "none")
    if _variable("OTEL_SDK_DISABLED") == "true":
        return
    if exporter == "none" and "opentelemetry.sdk.trace" not in sys.modules:
        return
    try:
        from meshgate.tracing import provider

        if role == "worker":
            _runs, _provider = provider.for_worker(exporter)
        elif exporter != "none":
            on_hub, _provider = provider.for_hub(exporter)
    except ImportError:
        log.warning(
            "Tracing is off: it needs meshgate's extra `otel`. In its checkout: pip install '.[otel]'"
        )
    except ValueError as error:
        log.warning("Tracing is off: %s", error)


def stop() -> None:
    """Sends the spans that are left, and waits a second at most for that."""
    if _provider:
        sending = threading.Thread(target=_provider.shutdown, daemon=True)
        sending.start()
        sending.join(1)


def current() -> str:
    """The `traceparent` for a call that is made here and now. It is empty outside any trace."""
    if "opentelemetry.trace" not in sys.modules:
        return _passed_on.get()
    return _reader_of_spans()() or _passed_on.get()


def run(start: Start) -> AbstractContextManager[object]:
    """On a worker: goes round the agent's function, in the thread that calls it."""
    traceparent = start.details.traceparent if start.details else ""
    if _runs:
        return _runs.run(start, traceparent)
    return _passing_on(traceparent) if traceparent else _NOTHING


def span(name: str, attributes: Mapping[str, str] | None = None) -> AbstractContextManager[object]:
    """Goes round a part of a run, such as a step."""
    return _runs.inner(name, attributes) if _runs else _NOTHING


@functools.cache
def _reader_of_spans() -> Callable[[], str]:
    """An import statement is too slow for every message, even when its module is loaded."""
    from meshgate.tracing.spans import current_traceparent

    return current_traceparent


@contextmanager
def _passing_on(traceparent: str) -> Iterator[None]:
    before = _passed_on.set(traceparent)
    try:
        yield
    finally:
        _passed_on.reset(before)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
