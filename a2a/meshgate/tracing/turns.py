"""The hub's span for a turn, from the moment that its message is stored to its end.

A turn may outlive any process, so the span is made only when the turn ends. What happens before must name it
as its parent, so its ids are worked out from the task's.
"""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler
from opentelemetry.trace import SpanKind, StatusCode, Tracer

from meshgate.tracing.spans import context_of


class TurnIds(IdGenerator):
    """Gives the next span the ids of the turn that was chosen last."""

    trace = span = 0

    def choose(self, task_id: str, turn: int) -> None:
        digest = blake2b(f"{task_id} {turn}".encode(), digest_size=24).digest()
        self.trace, self.span = int.from_bytes(digest[:16]), int.from_bytes(digest[16:])

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class TurnSpans:
    """Makes the hub's spans."""

    def __init__(self, tracer: Tracer, sampler: Sampler, ids: TurnIds) -> None:
        self._tracer, self._sampler, self._ids = tracer, sampler, ids

    def below(self, task_id: str, turn: int, traceparent: str) -> str:
        """The `traceparent` that names the turn's span. A standard sampler decides the same at its end."""
        self._ids.choose(task_id, turn)
        trace_id = int(traceparent[3:35], 16) if traceparent else self._ids.trace
        sampled = (
            self._sampler.should_sample(context_of(traceparent), trace_id, "").decision
            is Decision.RECORD_AND_SAMPLE
        )
        return f"00-{trace_id:032x}-{self._ids.span:016x}-{sampled:02x}"

    def record(
        self,
        name: str,
        task_id: str,
        turn: int,
        traceparent: str,
        between: tuple[int, int],
        attributes: Mapping[str, Any],
    ) -> None:
        """`between` is its start and end, in microseconds. The attribute `error.type` marks it as failed."""
        self._ids.choose(task_id, turn)
        parent = context_of(traceparent)
        span = self._tracer.start_span(
            name, parent, SpanKind.SERVER, attributes, start_time=between[0] * 1000
        )
        if "error.type" in attributes:
            span.set_status(StatusCode.ERROR)
        span.end(between[1] * 1000)
