"""The executor of agents' turns: gives each ready task a slot on a worker."""

from typing import cast

import msgspec
from msgspec.structs import replace

from meshgate.gateway import traces
from meshgate.gateway.tasks import event_log
from meshgate.gateway.tasks.lifecycle import Lifecycle, conversation_id, details_of, session_of
from meshgate.gateway.tasks.queues import Lane, Queues
from meshgate.gateway.workflows import journal
from meshgate.storage import notices
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Inbound, OpenChild, PresetRow, Saved, Task, Worker
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, worker
from meshgate.wire.json import encode


def tell_worker(tx: Tx, holder: Worker | None, frame: worker.Frame) -> None:
    if holder and holder.link:
        tx.notify(notices.ForWorker(holder.link, msgspec.Raw(encode(frame))))


def turns_on(live: Memory, holder: Worker) -> list[Task]:
    return [task for preset in holder.slots for task in live.group(Task, "slot", (holder.id, preset))]


class WorkerExecutor:
    def __init__(self, lifecycle: Lifecycle, max_concurrent_tasks: int) -> None:
        self.not_isolated: set[str] = set()  # agents whose suspects have waited in vain to run apart
        self._lifecycle, self._queues, self._per_inbound = lifecycle, lifecycle.queues, max_concurrent_tasks

    def dispatch(self, tx: Tx, preset: str) -> None:
        if self._per_inbound:  # a place at an inbound may be free for the agent that it had before an edit
            for name in [name for name in self._queues.ready if tx.live.get(PresetRow, name)]:
                self._fill_slots(tx, name)
        elif preset in self._queues.ready:
            self._fill_slots(tx, preset)

    def _fill_slots(self, tx: Tx, preset: str) -> None:
        slots = _Slots(tx.live, self._queues, preset, isolating=preset not in self.not_isolated)

        chosen: Worker | None = None

        def may_start(lane: Lane) -> bool:
            nonlocal chosen
            chosen = slots.choose(lane)
            return bool(chosen) and not (self._per_inbound and self._is_full(tx.live, lane.inbound))

        for task in self._queues.in_turn(preset, may_start) if slots.any_free() else ():
            assert chosen
            slots.take(chosen)
            if task.home != chosen.id and (session := session_of(tx, task)):
                tx.put(replace(session, worker=chosen.id))
            hand_to(tx, chosen, self._lifecycle.start(tx, task, chosen.id))

    def _is_full(self, live: Memory, inbound: str) -> bool:
        """Mesh messages, schedules and children come through no inbound, so its limit is not theirs."""
        return self._queues.running_at[inbound] >= self._per_inbound and bool(live.get(Inbound, inbound))

    def stop(self, tx: Tx, task: Task) -> None:
        tell_worker(tx, tx.get(Worker, task.worker), worker.Stop(task.id, task.run))


class _Slots:
    """The free slots for one agent. A turn that waits for a child lends its slot, but only to children."""

    def __init__(self, live: Memory, queues: Queues, preset: str, isolating: bool) -> None:
        self._queues = queues
        offering = [one for one in live.all(Worker) if preset in one.slots and not one.draining]
        self._workers = {one.id: one for one in offering if not one.apart}
        self._isolating = isolating and any(one.isolates for one in offering)
        self._apart = [one for one in offering if one.apart and one.hub and not turns_on(live, one)]
        self._free = {
            one.id: one.slots[preset] - len(live.group(Task, "slot", (one.id, preset)))
            for one in self._workers.values()
            if one.hub
        }
        self._lent = {
            one: len({row.task for row in live.group(OpenChild, "slot", (one, preset))}) for one in self._free
        }

    def any_free(self) -> bool:
        return bool(self._apart) or any(free + self._lent[one] > 0 for one, free in self._free.items())

    def choose(self, lane: Lane) -> Worker | None:
        if lane.suspect and (self._apart or self._isolating):
            return self._apart[-1] if self._apart and lane.depth >= self._deepest(self._apart[-1]) else None
        best, most = "", 0
        for one, free in self._free.items():
            room = free + self._lent[one] if lane.depth else free
            if room > most and (one == lane.home or lane.home not in self._workers):
                best, most = one, room
        return self._workers.get(best)

    def _deepest(self, apart: Worker) -> int:
        """Among suspects, children go first: their parents would fill every process, and wait for them."""
        lanes = [lane for preset in apart.slots for lane in self._queues.ready.get(preset, ())]
        return max(lane.depth for lane in lanes if lane.suspect)

    def take(self, holder: Worker) -> None:
        if holder.apart:
            self._apart.remove(holder)
        else:
            self._free[holder.id] -= 1


def hand_to(tx: Tx, holder: Worker, task: Task) -> None:
    saved = tx.get(Saved, task.id) if task.run > 1 else None
    preset = tx.need(PresetRow, task.preset).spec
    start = worker.Start(
        task.id,
        task.run,
        task.preset,
        cast(a2a.Message, event_log.input_of(tx, task)),  # already in JSON
        task.session,
        task.attempt,
        task.skill,
        task.sender,
        saved.state if saved else {},
        task.trace,
        on_mesh=bool(task.project and task.mesh_sequence),
        caller_id=task.caller,
        caller_name=task.caller_name,
        conversation="" if task.session else conversation_id(tx.live, task),
        details=traces.for_worker(task, details_of(tx, task)),
        reads_project=bool(task.readable) and task.readable == preset.project,
        now=tx.now() if preset.durable else 0,
        fetch=bool(task.shared_input) and task.turn == 1,
        steps=task.steps,
        mark=task.mark,
        journal=journal.inline(tx, task),
        started=task.started,
    )
    tell_worker(tx, holder, start)
