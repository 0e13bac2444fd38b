"""Workers, as writes: what they offer, what they produce, and what happens when one is lost."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from meshgate.gateway.catalog import inbounds
from meshgate.gateway.tasks.lifecycle import Lifecycle, tell_worker
from meshgate.storage.rows import PresetRow, Saved, Task, Worker
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states, worker
from meshgate.wire.json import encode

NO_REPLY = "agent produced no reply"


class WorkerRegistry:
    def __init__(self, lifecycle: Lifecycle, max_output_bytes: int) -> None:
        self.on_change: list[Callable[[Tx], None]] = []  # the presets on offer may have changed
        self.max_output_bytes = max_output_bytes
        self._lifecycle = lifecycle

    def attach(self, tx: Tx, offer: worker.Offer, hub: str, link: str) -> None:
        known = tx.get(Worker, offer.worker)
        slots = {preset.name: preset.concurrency for preset in offer.presets}
        since = known.since if known else tx.now()
        me = tx.put(Worker(offer.worker, offer.label, offer.version, since, slots, hub, link, offer.draining))
        for preset in offer.presets:
            if not offer.draining or not tx.get(PresetRow, preset.name):
                self._register(tx, preset)
            tx.later(self._lifecycle.dispatch, preset.name)
        holding = set(offer.holding)
        for task in self._turns(tx, me.id):
            if (task.id, task.run) in holding:
                holding.remove((task.id, task.run))
            else:
                self._lifecycle.hand_to(tx, me, task)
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
        self.lose(
            tx, hub, "The hub that was calling the remote agent stopped"
        )  # its bridges were its own worker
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
        if end.silent and not task.project:
            self._lifecycle.settle(tx, task, states.FAILED, [a2a.Part(NO_REPLY)], error="executor")
        elif end.state == states.COMPLETED:
            self._lifecycle.settle(tx, task, end.state, end.parts, reply=end.reply, size=size)
        else:
            state = end.state if end.state in states.SETTLED else states.FAILED
            error = "executor" if state == states.FAILED else ""
            detail = end.detail[-20_000:].replace("\0", " ")
            self._lifecycle.settle(tx, task, state, end.parts, error=error, detail=detail, size=size)

    def _register(self, tx: Tx, preset: worker.Preset) -> None:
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
            tx.later(self._lifecycle.dispatch, preset)
        for listener in self.on_change:
            tx.later(listener)
