"""The worker registry, as writes: what each worker offers, and what happens when one is lost."""

from collections.abc import Callable

from msgspec.structs import replace

from meshgate.gateway.catalog import inbounds
from meshgate.gateway.executors.worker_slots import hand_to, tell_worker, turns_on
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.gateway.workflows import children, schedules
from meshgate.storage.rows import PresetRow, Task, Worker
from meshgate.storage.transaction import Tx
from meshgate.wire import worker
from meshgate.wire.presets import Preset

DURABLE_DEATHS = 3  # with no new journal entry between; then a durable task is given up


class WorkerRegistry:
    """`on_change` runs whenever the agents on offer may have changed."""

    def __init__(self, lifecycle: Lifecycle, on_change: Callable[[Tx], None]) -> None:
        self._lifecycle, self._on_change = lifecycle, on_change

    def attach(self, tx: Tx, offer: worker.Offer, hub: str, link: str, token_id: str) -> None:
        known = tx.get(Worker, offer.worker)
        slots = {preset.name: preset.concurrency for preset in offer.presets}
        me = Worker(
            offer.worker, offer.label, offer.version, known.since if known else tx.now(), slots, hub, link
        )
        me = tx.put(replace(me, draining=offer.draining, isolates=offer.isolates, apart=offer.apart))
        for preset in offer.presets:
            if not (offer.draining or offer.apart) or not tx.get(PresetRow, preset.name):
                _register(tx, preset, token_id)
        holding = set(offer.holding)
        for task in turns_on(tx.live, me):
            if (task.id, task.run) in holding:
                holding.remove((task.id, task.run))
            else:
                hand_to(tx, me, task)
        for task_id, run in holding:
            tell_worker(tx, me, worker.Stop(task_id, run))
        self._changed(tx, me)

    def hear(self, tx: Tx, worker_id: str, frame: worker.Frame) -> None:
        """Takes what a worker says about itself."""
        me = tx.get(Worker, worker_id)
        if me and isinstance(frame, worker.Health):
            tx.put(replace(me, abandoned=frame.abandoned))
        elif me and isinstance(frame, worker.Drain):
            tell_worker(tx, tx.put(replace(me, draining=True)), worker.Drained())
            self._changed(tx, me)
        else:
            self.lose(tx, worker_id, "The worker was stopped", died=False)

    def detach(self, tx: Tx, worker_id: str, link: str, hung_up: bool) -> None:
        """Its socket has closed. Its turns are its own until the lease ends."""
        me = tx.get(Worker, worker_id)
        if me and me.link == link:
            tx.put(replace(me, hub="", link="", hung_up=hung_up))

    def clear_hub(self, tx: Tx, hub: str, _reason: str) -> None:
        for me in list(tx.live.all(Worker)):
            if me.hub == hub:
                self.detach(tx, me.id, me.link, False)

    def lose(self, tx: Tx, worker_id: str, why: str, died: bool = True, read_until: int = 0) -> None:
        """Any of its turns may have killed it, so each goes on apart, where a further death is its own.

        `read_until` is given if it is certain that the worker never read a run that was started later.
        """
        me = tx.get(Worker, worker_id)
        if me is None:
            return
        tx.delete(me)
        slots = [slot for slot in tx.live.groups(Task, "slot") if slot[0] == worker_id]
        for task_id in [task.id for slot in slots for task in tx.live.group(Task, "slot", slot)]:
            task = tx.live.get(Task, task_id)  # None if the end of its parent has cancelled it
            if task and 0 < read_until < task.started:
                again = f"{why} before it began the task. The task is queued again."
                self._lifecycle.try_again(tx, task, again, attempt=task.attempt - 1)
            elif task:
                self._rescue(tx, task, why, died)
        self._changed(tx, me)

    def _rescue(self, tx: Tx, task: Task, why: str, died: bool) -> None:
        preset, deaths = tx.need(PresetRow, task.preset).spec, task.deaths + died
        retries = DURABLE_DEATHS - 1 if preset.durable else preset.retries
        if retries and deaths <= retries:
            children.stop_lending(tx, task.id)
            again = f"{why}. The task will start again."
            self._lifecycle.try_again(tx, task, again, deaths=deaths, suspect=task.suspect or died)
        else:
            self._lifecycle.fail(tx, task, "worker_lost", f"{why}, and the task was not finished.")

    def _changed(self, tx: Tx, me: Worker) -> None:
        for preset in me.slots:
            tx.later(self._lifecycle.executors["worker"].dispatch, preset)
        tx.later(self._on_change)


def _register(tx: Tx, preset: Preset, token_id: str) -> None:
    known = tx.get(PresetRow, preset.name)
    published = bool(known and known.published)
    if preset.publish and not published:
        inbounds.publish(tx, preset.name)
    if not known or (known.spec, known.offered_by) != (preset, token_id):
        created = known.created if known else tx.now()
        tx.put(PresetRow(preset.name, created, published or preset.publish, preset, token_id))
        inbounds.touch(tx, preset.name)
        schedules.register(tx, preset)
