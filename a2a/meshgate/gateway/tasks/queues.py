"""Who is next. An index of the active tasks, by which free slots go to callers in turn.

The queue itself is the stored tasks. This follows their rows, so it is the same on every hub.
"""

import heapq
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator

import msgspec

from meshgate.errors import RateLimited
from meshgate.gateway.access.principal import STRANGERS
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Task

MAX_QUEUED_BYTES = 256 << 20  # of one caller at one inbound
MAX_STRANGERS_TASKS = 32  # of all strangers together, at one inbound
MAX_TASKS = 1_000_000  # of all callers together
RETRY_AFTER_SECONDS = 2
_REMEMBERED_CALLERS = 20_000
_WAITING = ("held", "ready")


class Lane(msgspec.Struct, frozen=True, order=True, gc=False, cache_hash=True):
    """Waiting tasks that are alike in all that decides when and where they may start."""

    caller: str
    inbound: str
    depth: int  # of a child; 0 for any other task
    resumed: bool
    suspect: bool
    home: str


class _Oldest:
    """Tasks, the oldest first. One that has left stays in the heap until it comes to the top."""

    __slots__ = ("heap", "tasks")

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.heap: list[tuple[int, str]] = []

    def first(self) -> Task:
        while (task := self.tasks.get(self.heap[0][1])) is None or task.submitted != self.heap[0][0]:
            heapq.heappop(self.heap)
        return task


Line = dict[Lane, _Oldest]


class Share(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    """Whose tasks, and where."""

    inbound: str
    owner: str
    caller: str  # empty for strangers, who have one share
    preset: str


class Load:
    """The active tasks of one share."""

    __slots__ = ("bytes", "caller_name", "running", "waiting")

    def __init__(self, caller_name: str) -> None:
        self.caller_name = caller_name
        self.waiting: dict[str, int] = {}  # each task's id with its ticket, in the order of their tickets
        self.bytes = self.running = 0


class Queues:
    def __init__(self, live: Memory, max_queued_tasks: int) -> None:
        self.ready: dict[str, Line] = {}  # by preset
        self.held: dict[str, Line] = {}  # by session
        self.loads: dict[Share, Load] = {}
        self.running_at: Counter[str] = Counter()  # by inbound
        self.ticket = 0  # rises whenever a task begins to wait or to run
        self._live, self._max_queued = live, max_queued_tasks
        self._served: OrderedDict[tuple[str, str], int] = OrderedDict()  # by preset and caller
        live.watch(Task, self._changed)

    def in_turn(self, preset: str, may_start: Callable[[Lane], bool]) -> Iterator[Task]:
        """The ready tasks, from the caller served longest ago. Start each one before taking the next."""

        def rank(lane: Lane) -> tuple[int, bool, int, int]:
            served = self._served.get((preset, lane.caller), 0)
            return served, not lane.resumed, -lane.depth, line[lane].first().submitted

        line = self.ready.get(preset, {})
        turns = [(rank(lane), lane) for lane in line]
        heapq.heapify(turns)
        while turns:
            ranked, lane = turns[0]
            if lane not in line or not may_start(lane):
                heapq.heappop(turns)
            elif len(turns) > 1 and ranked != (now := rank(lane)):
                heapq.heapreplace(turns, (now, lane))
            else:
                yield line[lane].first()

    def next_held(self, session: str) -> Task | None:
        """The task that gets a session next. One that was suspended goes first."""
        firsts = [tasks.first() for tasks in self.held.get(session, {}).values()]
        return min(
            firsts,
            key=lambda task: (
                not task.resumed,
                self._served.get((task.preset, task.caller), 0),
                task.submitted,
            ),
            default=None,
        )

    def check_room(self, share: Share) -> None:
        """Refuses a further task, if the caller has too many waiting."""
        load = self.loads.get(share)
        limit = self._max_queued if share.caller else min(self._max_queued, MAX_STRANGERS_TASKS)
        if len(self._live.all(Task)) >= MAX_TASKS:
            why = f"The hub has {MAX_TASKS:,} tasks under way, which is all that it takes."
        elif load and len(load.waiting) >= limit:
            why = f"This caller has {limit:,} tasks waiting here (max_queued_tasks)."
            why = why if share.caller else f"Callers without a token have {limit} tasks waiting here."
        elif load and load.bytes >= MAX_QUEUED_BYTES:
            why = f"This caller's waiting tasks may hold {MAX_QUEUED_BYTES >> 20} MiB of input."
        else:
            return
        raise RateLimited(f"{why} Nothing was stored: send it again later.", retry_after=RETRY_AFTER_SECONDS)

    def oldest(self, load: Load) -> Task | None:
        """The task of a load that has waited longest."""
        return self._live.get(Task, next(iter(load.waiting), ""))

    def by_preset(self) -> dict[str, list[Load]]:
        loads = defaultdict(list)
        for share, load in self.loads.items():
            loads[share.preset].append(load)
        return loads

    def _changed(self, old: Task | None, new: Task | None) -> None:
        if old and new and old.phase == new.phase == "running":  # each output changes the row
            return
        waits_on = bool(
            old and new and old.phase in _WAITING and new.phase in _WAITING and old.preset == new.preset
        )
        if old:
            self._leave(old, waits_on)
        if new:
            self._enter(new, waits_on)

    def _enter(self, task: Task, waits_on: bool) -> None:
        if task.phase in _WAITING:
            lines, key = (self.ready, task.preset) if task.phase == "ready" else (self.held, task.session)
            line, lane = lines.setdefault(key, {}), _lane(task)
            tasks = line.get(lane) or line.setdefault(lane, _Oldest())
            tasks.tasks[task.id] = task
            heapq.heappush(tasks.heap, (task.submitted, task.id))
        if waits_on:
            return
        share = share_of(task)
        load = self.loads.get(share) or self.loads.setdefault(share, Load(task.caller_name))
        self.ticket += 1
        if task.phase in _WAITING:
            load.waiting[task.id] = self.ticket
            load.bytes += task.input_size
            return
        load.running += 1
        self.running_at[task.inbound] += 1
        self._served[task.preset, task.caller] = self.ticket
        self._served.move_to_end((task.preset, task.caller))
        if len(self._served) > _REMEMBERED_CALLERS:
            self._served.popitem(last=False)

    def _leave(self, task: Task, waits_on: bool) -> None:
        if task.phase in _WAITING:
            lines, key = (self.ready, task.preset) if task.phase == "ready" else (self.held, task.session)
            line, lane = lines[key], _lane(task)
            del line[lane].tasks[task.id]
            if not line[lane].tasks:
                del line[lane]
                if not line:
                    del lines[key]
        if waits_on:
            return
        load = self.loads[share := share_of(task)]
        if task.phase in _WAITING:
            del load.waiting[task.id]
            load.bytes -= task.input_size
        else:
            load.running -= 1
            self.running_at[task.inbound] -= 1
        if not load.waiting and not load.running:
            del self.loads[share]


def share_of(task: Task) -> Share:
    return Share(task.inbound, task.owner, "" if task.owner == STRANGERS else task.caller, task.preset)


def _lane(task: Task) -> Lane:
    depth = task.chain.count(" ") + 1 if task.parent else 0
    return Lane(task.caller, task.inbound, depth, task.resumed, task.suspect, task.home)
