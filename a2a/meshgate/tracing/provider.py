"""Sets up OpenTelemetry's SDK as the standard `OTEL_*` variables say. It needs the extra `otel`."""

import logging
import os
import time

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from meshgate import __version__
from meshgate.tracing.spans import RunSpans
from meshgate.tracing.turns import TurnIds, TurnSpans

QUIET_SECONDS = 60.0  # after a complaint about the collector

_COMPLAINERS = ("opentelemetry.sdk._shared_internal", "opentelemetry.exporter.otlp.proto.http.trace_exporter")


def for_hub(exporter: str) -> tuple[TurnSpans, TracerProvider]:
    ids = TurnIds()
    provider = _provider("meshgate-hub", exporter, ids)
    return TurnSpans(provider.get_tracer("meshgate", __version__), provider.sampler, ids), provider


def for_worker(exporter: str) -> tuple[RunSpans | None, TracerProvider | None]:
    """Where an agent has set up a provider, our spans go to that one."""
    provider = None
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        if exporter == "none":
            return None, None
        trace.set_tracer_provider(provider := _provider("meshgate-worker", exporter, None))
    return RunSpans(trace.get_tracer("meshgate", __version__)), provider


def _provider(service: str, exporter: str, ids: TurnIds | None) -> TracerProvider:
    named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    resource = Resource.create({} if named else {SERVICE_NAME: service})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False, id_generator=ids)
    provider.add_span_processor(BatchSpanProcessor(_exporter(exporter)))
    seldom = _Seldom()
    for name in _COMPLAINERS:
        logging.getLogger(name).addFilter(seldom)
    return provider


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter()
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {name!r}.")
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    if protocol and protocol.strip().lower() != "http/protobuf":
        raise ValueError(
            f"spans are sent as http/protobuf, not {protocol}. Set OTEL_EXPORTER_OTLP_PROTOCOL to that, "
            "and use the collector's HTTP port, which is usually 4318."
        )
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()


class _Seldom(logging.Filter):
    """With the collector down, the SDK logs a line for every span that it drops."""

    _next = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if (now := time.monotonic()) < self._next:
            return False
        self._next = now + QUIET_SECONDS
        return True
