"""A remote A2A agent as a mesh member. The hub is their worker, so they run as any turn does."""

import logging
from contextlib import suppress
from typing import cast

import gevent
import msgspec

from meshgate import __version__
from meshgate.errors import MeshgateError, Unavailable
from meshgate.gateway.catalog import outbounds
from meshgate.gateway.catalog.inbounds import OUTBOUND_PRESET
from meshgate.gateway.catalog.remote_calls import NO_OUTPUT, Remotes
from meshgate.gateway.executors.worker_sockets import WorkerLinks
from meshgate.gateway.tasks import chains
from meshgate.storage.rows import Outbound, Saved, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states, worker

_REMOTE_TASK = "remoteTask"  # in a turn's saved state

log = logging.getLogger("meshgate")

_decode = msgspec.json.Decoder(worker.HubFrame).decode


class RemoteBridge:
    def __init__(self, links: WorkerLinks, remotes: Remotes) -> None:
        self._links, self._store, self._remotes = links, links.store, remotes
        self._id = links.hub
        self._offered: list[worker.Preset] = []
        self._running: dict[tuple[str, int], gevent.Greenlet[..., None]] = {}
        links.outlets[self._id] = self

    def offer(self) -> None:
        """Offers a preset for each outbound that has a project, if those have changed."""
        presets = [  # the name is in each, so that a renamed outbound is offered again
            worker.Preset(OUTBOUND_PRESET + one.id, one.name, project=one.project, publish=False, timeout=0)
            for one in self._store.live.all(Outbound)
            if one.enabled and one.project
        ]
        if presets != self._offered:
            offer = worker.Offer(worker.PROTOCOL_VERSION, self._id, "the hub's bridges", __version__, presets)
            offer.holding = list(self._running)
            self._store.write(lambda tx: self._links.registry.attach(tx, offer, self._id, self._id))
            self._offered = presets

    def queue(self, frame: bytes) -> None:
        order = _decode(frame)
        if isinstance(order, worker.Start) and (order.task, order.run) not in self._running:
            self._running[order.task, order.run] = call = gevent.spawn(self._run, order)
            call.link(lambda _: self._running.pop((order.task, order.run)))
        elif isinstance(order, worker.Stop) and (order.task, order.run) in self._running:
            self._running[order.task, order.run].kill(block=False)

    def flush(self) -> None:
        """Orders are acted on as they are queued."""

    def pass_cancel_on(self, tx: Tx, task: Task) -> None:
        """A running turn cancels the remote task as it is stopped. Between turns, this does."""
        if task.phase == "running" or not task.preset.startswith(OUTBOUND_PRESET):
            return
        outbound, saved = tx.get(Outbound, task.preset.removeprefix(OUTBOUND_PRESET)), tx.get(Saved, task.id)
        if outbound and saved:
            tx.after(lambda: gevent.spawn(self._remotes.cancel, outbound, saved.state[_REMOTE_TASK], task.id))

    def _run(self, start: worker.Start) -> None:
        task = self._store.live.get(Task, start.task)
        if task is None or task.output:
            return
        try:
            outputs = self._call(start, task)
        except Exception as error:
            if not isinstance(error, MeshgateError):
                log.exception("task=%s The call to a remote agent broke.", task.id)
            outputs = [worker.End(task.id, start.run, 1, states.FAILED, [a2a.Part(str(error))])]
        with suppress(Unavailable):
            self._store.write_with_retries(lambda tx: self._links.registry.record(tx, self._id, outputs))

    def _call(self, start: worker.Start, task: Task) -> list[worker.Output]:
        outbound = outbounds.need(self._store.live, task.preset.removeprefix(OUTBOUND_PRESET))
        waiting = start.state.get(_REMOTE_TASK, "")
        result = self._remotes.call(
            outbound, start.message.parts, task.session, waiting, {}, chains.extended(task), task.id
        )
        if result.state == states.COMPLETED:
            parts = result.parts or [a2a.Part(NO_OUTPUT)]
            first: worker.Output = worker.Chunk(task.id, start.run, 1, "result", parts, last=True)
            return [first, worker.End(task.id, start.run, 2, states.COMPLETED)]
        state = cast(a2a.State, result.state)
        said = result.parts if state in states.INTERRUPTED else [a2a.Part(result.status_text)]
        first = worker.Save(task.id, start.run, 1, {_REMOTE_TASK: result.task_id})
        return [first, worker.End(task.id, start.run, 2, state, said)]
