"""Workers, as writes: what they offer, what they produce, and what happens when one is lost."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from meshgate.gateway.catalog import inbounds
from meshgate.gateway.tasks import event_log
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.storage import notices
from meshgate.storage.rows import PresetRow, Saved, Session, Task, Worker
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states, worker
from meshgate.wire.json import encode
from meshgate.wire.presets import Preset


def tell_worker(tx: Tx, holder: Worker | None, frame: worker.Frame) -> None:
    if holder and holder.link:
        tx.notify(notices.ForWorker(holder.link, msgspec.Raw(encode(frame))))


class WorkerRegistry:
    """The executor of agents' turns. `on_change` runs whenever the agents on offer may have changed."""

    def __init__(self, lifecycle: Lifecycle, max_output_bytes: int, on_change: Callable[[Tx], None]) -> None:
        self._lifecycle, self.max_output_bytes, self._on_change = lifecycle, max_output_bytes, on_change

    def dispatch(self, tx: Tx, preset: str) -> None:
        ready = tx.live.group(Task, "ready", preset)
        willing = {one.id: one for one in tx.live.all(Worker) if preset in one.slots and not one.draining}
        free = {
            one.id: slots
            for one in willing.values()
            if one.hub
            and (slots := one.slots[preset] - len(tx.live.group(Task, "slot", (one.id, preset)))) > 0
        }
        starts = []
        for task in ready:
            if not free:
                break
            session = tx.get(Session, (task.context_id, task.inbound, task.owner)) if task.session else None
            chosen = (
                session.worker if session and session.worker in willing else max(free, key=free.__getitem__)
            )
            if chosen in free:
                starts.append((task, session, willing[chosen]))
                free[chosen] -= 1
                if not free[chosen]:
                    del free[chosen]
        for task, session, holder in starts:
            if session and session.worker != holder.id:
                tx.put(replace(session, worker=holder.id))
            _hand_to(tx, holder, self._lifecycle.start(tx, task, holder.id))

    def stop(self, tx: Tx, task: Task) -> None:
        tell_worker(tx, tx.get(Worker, task.worker), worker.Stop(task.id, task.run))

    def attach(self, tx: Tx, offer: worker.Offer, hub: str, link: str) -> None:
        known = tx.get(Worker, offer.worker)
        slots = {preset.name: preset.concurrency for preset in offer.presets}
        since = known.since if known else tx.now()
        me = tx.put(Worker(offer.worker, offer.label, offer.version, since, slots, hub, link, offer.draining))
        for preset in offer.presets:
            if not offer.draining or not tx.get(PresetRow, preset.name):
                self._register(tx, preset)
        holding = set(offer.holding)
        for task in self._turns(tx, me.id):
            if (task.id, task.run) in holding:
                holding.remove((task.id, task.run))
            else:
                _hand_to(tx, me, task)
        for task_id, run in holding:
            tell_worker(tx, me, worker.Stop(task_id, run))
        self._changed(tx, me)

    def drain(self, tx: Tx, worker_id: str) -> None:
        if me := tx.get(Worker, worker_id):
            tell_worker(tx, tx.put(replace(me, draining=True)), worker.Drained())
            self._changed(tx, me)

    def detach(self, tx: Tx, worker_id: str, link: str, hung_up: bool) -> None:
        """Its socket has closed. Its turns are its own until the lease ends."""
        me = tx.get(Worker, worker_id)
        if me and me.link == link:
            tx.put(replace(me, hub="", link="", hung_up=hung_up))

    def clear_hub(self, tx: Tx, hub: str, _reason: str) -> None:
        for me in list(tx.live.all(Worker)):
            if me.hub == hub:
                self.detach(tx, me.id, me.link, False)

    def lose(self, tx: Tx, worker_id: str, why: str) -> None:
        me = tx.get(Worker, worker_id)
        if me is None:
            return
        tx.delete(me)
        for task in self._turns(tx, worker_id):
            preset = tx.get(PresetRow, task.preset)
            if preset and task.attempt <= preset.spec.retries:
                self._lifecycle.try_again(tx, task, f"{why}. The task will start again.")
            else:
                self._lifecycle.fail(tx, task, "worker_lost", f"{why}, and the task was not finished.")
        self._changed(tx, me)

    def record(self, tx: Tx, worker_id: str, outputs: Sequence[worker.Output]) -> None:
        """Output that is stale, or stored already, is dropped."""
        for output in outputs:
            task = tx.live.get(Task, output.task)
            if task and (task.worker, task.run, task.output + 1) == (worker_id, output.run, output.number):
                self._record(tx, task, output)

    def _record(self, tx: Tx, task: Task, output: worker.Output) -> None:
        lifecycle = self._lifecycle
        if isinstance(output, worker.Chunk):
            parts = encode(output.parts)
            if (size := self._size(tx, task, len(parts))) is not None:
                chunk = replace(output, parts=cast(Any, msgspec.Raw(parts)))
                lifecycle.add_artifact(tx, task, chunk, output=output.number, size=size)
        elif isinstance(output, worker.End):
            if (size := self._size(tx, task, len(encode(output.parts)) if output.parts else 0)) is not None:
                self._end(tx, task, output, size)
        elif isinstance(output, worker.Progress):
            if (size := self._size(tx, task, len(output.text))) is not None:
                lifecycle.set_status(
                    tx, task, states.WORKING, [a2a.Part(output.text)], output=output.number, size=size
                )
        elif isinstance(output, worker.Trace) and task.trace:
            lifecycle.set_status(tx, task, states.WORKING, trace=output.event, output=output.number)
        else:
            if isinstance(output, worker.Save):
                tx.put(Saved(task.id, output.state))
            tx.put(replace(task, output=output.number))

    def _size(self, tx: Tx, task: Task, more: int) -> int | None:
        if task.size + more <= self.max_output_bytes:
            return task.size + more
        why = f"The agent's output passed the hub's max_output_bytes ({self.max_output_bytes:,})."
        self._lifecycle.fail(tx, task, "executor", why)
        return None

    def _end(self, tx: Tx, task: Task, end: worker.End, size: int) -> None:
        if end.silent and task.origin == "a2a":
            self._lifecycle.settle(tx, task, states.FAILED, [a2a.Part(worker.NO_REPLY)], error="executor")
        elif end.state == states.COMPLETED:
            self._lifecycle.settle(tx, task, end.state, end.parts, reply=end.reply, size=size)
        else:
            state = end.state if end.state in states.SETTLED else states.FAILED
            error = "executor" if state == states.FAILED else ""
            detail = end.detail[-20_000:].replace("\0", " ")
            self._lifecycle.settle(tx, task, state, end.parts, error=error, detail=detail, size=size)

    def _register(self, tx: Tx, preset: Preset) -> None:
        known = tx.get(PresetRow, preset.name)
        published = bool(known and known.published)
        if preset.publish and not published:
            inbounds.publish(tx, preset.name)
        if not known or known.spec != preset:
            tx.put(
                PresetRow(
                    preset.name, known.created if known else tx.now(), published or preset.publish, preset
                )
            )
            inbounds.touch(tx, preset.name)

    def _turns(self, tx: Tx, worker_id: str) -> list[Task]:
        return [task for task in tx.live.all(Task) if task.worker == worker_id]

    def _changed(self, tx: Tx, me: Worker) -> None:
        for preset in me.slots:
            tx.later(self.dispatch, preset)
        tx.later(self._on_change)


def _hand_to(tx: Tx, holder: Worker, task: Task) -> None:
    saved = tx.get(Saved, task.id) if task.run > 1 else None
    message = cast(a2a.Message, event_log.input_of(tx, task))  # already in JSON
    start = worker.Start(task.id, task.run, task.preset, message, task.session, task.attempt, task.skill)
    start.sender, start.state = task.sender, saved.state if saved else {}
    start.trace, start.on_mesh = task.trace, task.origin == "mesh"
    tell_worker(tx, holder, start)
