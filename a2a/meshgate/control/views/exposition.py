"""The hub's figures in Prometheus' text format. Any hub of several gives those of all."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from meshgate import __version__
from meshgate.control.core import Core
from meshgate.control.views import catalog, queues, traffic
from meshgate.gateway.stats import TURN_BUCKETS
from meshgate.gateway.tasks import listing
from meshgate.storage.rows import Hook, Presence, Project, Worker
from meshgate.wire import states

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Samples = Mapping[Any, float]  # by a tuple of label values

_BY_INBOUND = {
    "requests": ("requests", "A2A requests."),
    "auth_failures": ("authFailures", "A2A requests refused for their token."),
    "tasks_created": ("created", "Tasks created."),
}


def render(core: Core) -> bytes:
    return generate_latest(_Figures(core))


class _Figures(Collector):
    def __init__(self, core: Core) -> None:
        self._core = core

    def collect(self) -> Iterable[Metric]:
        return [*_traffic(self._core), *_work(self._core), *_health(self._core), *PROCESS_COLLECTOR.collect()]


def _traffic(core: Core) -> Iterator[Metric]:
    """Each hub counts from its own start, so where there are several, each has its own series."""
    reports = {label if core.store.bus.shared else "": one for label, one in traffic.reports(core).items()}
    served = {
        (hub, inbound): Counter(counts)
        for hub, report in reports.items()
        for inbound, counts in report["byServer"].items()
    }
    for name, (count, about) in _BY_INBOUND.items():
        yield _counter(name, about, "hub inbound", {key: counts[count] for key, counts in served.items()})
    settled = {(*key, end): counts[end] for key, counts in served.items() for end in traffic.OUTCOMES}
    yield _counter("turns", "Turns that have ended.", "hub inbound outcome", settled)
    about = "From a message to the end of its turn."
    seconds = HistogramMetricFamily("meshgate_turn_seconds", about, labels=["hub", "inbound"])
    bounds = [*map(str, map(float, TURN_BUCKETS)), "+Inf"]
    for labels, counts in served.items():
        within = accumulate(counts[f"le{place}"] for place in range(len(bounds)))
        seconds.add_metric(labels, list(zip(bounds, within, strict=True)), counts["duration"] / 1e6)
    yield seconds
    for count, about in (("calls", "Calls to remote agents."), ("errors", "Those of them that failed.")):
        made = {(hub,): report["outbound"].get(count, 0) for hub, report in reports.items()}
        yield _counter(f"outbound_{count}", about, "hub", made)


def _work(core: Core) -> Iterator[Metric]:
    live = core.store.live
    stored = {(states.plain(state),): listing.total(core.store, state=state) for state in sorted(states.ALL)}
    yield _gauge("tasks", "Tasks in the store.", "state", stored)
    active = listing.active(core.store.live).by_phase
    yield _gauge("active_tasks", "Tasks that run or wait to.", "preset phase", active)
    every = {(one["preset"],): one for one in queues.listed(core)}
    depths = {preset: one["waiting"] for preset, one in every.items()}
    yield _gauge("queue_depth", "Tasks that wait for a slot.", "preset", depths)
    waits = {preset: one["oldestWaitMs"] / 1000 for preset, one in every.items()}
    yield _gauge("queue_oldest_wait_seconds", "How long the oldest of them has waited.", "preset", waits)
    abandoned = {(): sum(one.abandoned for one in live.all(Worker))}
    yield _gauge("abandoned_turns", "Stopped turns that still hold a worker's thread.", "", abandoned)
    offered = {(preset["id"],): preset["workers"] for preset in catalog.presets(core)}
    yield _gauge("workers", "Connected workers that offer an agent.", "preset", offered)
    yield _gauge("webhooks_due", "Webhooks with events still to be sent.", "", {(): len(live.all(Hook))})
    members = {(one.name,): len(live.group(Presence, "project", one.name)) for one in live.all(Project)}
    yield _gauge("mesh_members", "Members who are present.", "project", members)
    messages = {(one.name,): one.sequence for one in live.all(Project)}
    yield _counter("mesh_messages", "Messages accepted.", "project", messages)


def _health(core: Core) -> Iterator[Metric]:
    enabled = [one for one in catalog.outbounds(core) if one["enabled"]]
    connected = {(one["id"],): one["state"] == "connected" for one in enabled}
    yield _gauge("outbound_up", "1 while its state is connected.", "outbound", connected)
    yield _gauge("storage_up", "0 while storage refuses writes.", "", {(): not core.store.fault})
    yield _gauge(
        "storage_damaged", "1 once damage has been found in the store.", "", {(): bool(core.store.damage)}
    )
    yield _gauge("hubs", "Hubs on this store.", "", {(): len(catalog.hubs(core))})
    yield _gauge("info", "The version of the hub that answered.", "version", {(__version__,): 1})


def _counter(name: str, about: str, labels: str, values: Samples) -> Metric:
    return _filled(CounterMetricFamily(f"meshgate_{name}", about, labels=labels.split()), values)


def _gauge(name: str, about: str, labels: str, values: Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"meshgate_{name}", about, labels=labels.split()), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Samples) -> Metric:
    for labels, value in values.items():
        family.add_metric(labels, value)
    return family
