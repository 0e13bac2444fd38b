"""Starts agents when their cron lines say. The check and the start are one write, on any hub."""

import logging
from datetime import UTC, datetime
from functools import partial
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from meshgate.gateway.tasks.lifecycle import Lifecycle, session_id
from meshgate.storage.memory import Memory
from meshgate.storage.rows import PresetRow, Schedule, Task, Worker
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states
from meshgate.wire.presets import Preset
from meshgate.wire.text import iso, new_id, now_us

SCHEDULE = "schedule"  # the owner, the context and the sender of their tasks

log = logging.getLogger("meshgate")


def register(tx: Tx, preset: Preset) -> None:
    known = tx.get(Schedule, preset.name)
    if known and not preset.schedule:
        tx.delete(known)
    elif preset.schedule and not (
        known and (known.cron, known.timezone) == (preset.schedule, preset.timezone)
    ):
        row = replace(
            known or Schedule(preset.name, "", "", 0), cron=preset.schedule, timezone=preset.timezone
        )
        tx.put(replace(row, due=next_due(row, tx.now())))


def next_due(schedule: Schedule, after: int) -> int:
    from cronsim import CronSim, CronSimError

    try:
        zone = ZoneInfo(schedule.timezone) if schedule.timezone else UTC
        due = next(CronSim(schedule.cron, datetime.fromtimestamp(after // 1_000_000, zone)), None)
    except (CronSimError, LookupError, ValueError) as error:  # the worker's machine may know other zones
        log.error("The schedule of %r will not run: %s", schedule.preset, error)
        return 0
    return int(due.timestamp()) * 1_000_000 if due else 0


def start_those_due(store: Store, lifecycle: Lifecycle) -> None:
    def write(tx: Tx) -> None:
        for schedule in _due(tx.live):
            _start(tx, lifecycle, schedule)

    if _due(store.live):
        store.write(write)


def _due(live: Memory) -> list[Schedule]:
    """An agent that no worker offers waits, and catches up with one run."""
    due = [one for one in live.all(Schedule) if 0 < one.due <= now_us()]
    return [one for one in due if any(one.preset in worker.slots for worker in live.all(Worker))]


def _start(tx: Tx, lifecycle: Lifecycle, schedule: Schedule) -> None:
    now, preset, last = tx.now(), tx.need(PresetRow, schedule.preset).spec, tx.get(Task, schedule.last_task)
    following = replace(schedule, due=next_due(schedule, now))
    if last and last.state not in states.TERMINAL:
        tx.put(replace(following, skipped=schedule.skipped + 1, last_skipped_at=now))
        tx.after(
            partial(log.warning, "A run of %r was skipped: task=%s is not finished.", preset.name, last.id)
        )
        return
    name = f"{SCHEDULE}:{preset.name}"
    task = Task(
        new_id(),
        name,
        SCHEDULE,
        SCHEDULE,
        preset.name,
        now,
        now,
        origin="schedule",
        skill=preset.skill_ids[0],
        session="" if preset.isolated else session_id(name, SCHEDULE, SCHEDULE),
        sender=SCHEDULE,
        caller=name,
        caller_name=SCHEDULE,
        readable=preset.project,
        project=preset.project,
    )
    message = a2a.Message(new_id(), "ROLE_USER", [a2a.Part("")], metadata={"scheduledAt": iso(schedule.due)})
    lifecycle.submit(tx, task, message)
    tx.put(replace(following, last_task=task.id, last_at=now))
