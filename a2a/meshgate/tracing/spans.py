"""The spans of a worker. They need only OpenTelemetry's API."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from meshgate.errors import AuthRequired, Canceled, InputRequired, Rejected
from meshgate.wire.a2a import text_of
from meshgate.wire.worker import Start

MAX_TEXT = 16_000  # characters of a message or an error in a span

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_NOT_ERRORS = (InputRequired, AuthRequired, Rejected, Canceled)
_HEADER = TraceContextTextMapPropagator()


def current_traceparent() -> str:
    if trace.get_current_span() is trace.INVALID_SPAN:
        return ""
    headers: dict[str, str] = {}
    _HEADER.inject(headers)
    return headers.get("traceparent", "")


def wants_text() -> bool:
    return os.environ.get(_CAPTURE, "").strip().lower() in ("true", "span_only", "span_and_event")


def context_of(traceparent: str) -> Context:
    return _HEADER.extract({"traceparent": traceparent}, Context())


class RunSpans:
    """Makes the span of a run, and those inside it."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer, self._with_text = tracer, wants_text()

    def run(self, start: Start, traceparent: str) -> AbstractContextManager[None]:
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": start.preset,
            "gen_ai.conversation.id": start.message.context_id,
            "meshgate.task.id": start.task,
            "meshgate.task.attempt": start.attempt,
        }
        if self._with_text:
            part = {"type": "text", "content": text_of(start.message.parts)[:MAX_TEXT]}
            attributes["gen_ai.input.messages"] = json.dumps([{"role": "user", "parts": [part]}])
        return self.inner(f"invoke_agent {start.preset}", attributes, context_of(traceparent))

    @contextmanager
    def inner(
        self, name: str, attributes: Mapping[str, Any] | None, parent: Context | None = None
    ) -> Iterator[None]:
        """An error's text may quote a message, so only its type is recorded unless text is asked for."""
        with self._tracer.start_as_current_span(
            name, parent, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield
            except Exception as error:
                if not isinstance(error, _NOT_ERRORS):
                    span.set_attribute("error.type", type(error).__qualname__)
                    span.set_status(StatusCode.ERROR, str(error)[:MAX_TEXT] if self._with_text else None)
                raise
