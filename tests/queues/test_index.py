"""The index of waiting tasks agrees with the tasks, whatever happens to them."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from meshgate.gateway.tasks.queues import Queues, share_of
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Task

CHANGES = st.lists(
    st.tuples(
        st.integers(0, 12),
        st.sampled_from(["held", "ready", "ready", "running", "merged", ""]),
        st.sampled_from("abc"),
        st.sampled_from(["one", "two"]),
    ),
    max_size=60,
)


def put(live, task):
    live.tables[Task].set(task.id, task)


def task_of(number, phase, caller, preset="one"):
    fields = {"caller": caller, "session": "s", "input_size": number, "submitted": number}
    return Task(str(number), "in", "owner", "c", preset, 1, 1, phase=phase, active=bool(phase), **fields)


def started(live, queues, preset="one"):
    order = []
    for task in queues.in_turn(preset, lambda _: True):
        put(live, replace(task, phase="running"))
        order.append(task)
    return order


@given(CHANGES)
def test_it_counts_what_waits_and_starts_each_ready_task_once_in_its_callers_order(changes):
    live = Memory()
    queues = Queues(live, 10)
    for number, phase, _, preset in changes:
        put(live, task_of(number, phase, "abc"[number % 3], preset))
    waiting = [task for task in live.all(Task) if task.phase in ("held", "ready")]
    assert Counter(map(share_of, waiting)) == Counter(
        {key: len(one.waiting) for key, one in queues.loads.items()}
    )
    assert sum(load.bytes for load in queues.loads.values()) == sum(task.input_size for task in waiting)
    assert queues.running_at["in"] == len(live.all(Task)) - len(waiting)

    ready = sorted(
        (task for task in waiting if task.phase == "ready" and task.preset == "one"),
        key=lambda t: t.submitted,
    )
    order = started(live, queues)
    for caller in "abc":
        assert [task for task in order if task.caller == caller] == [
            task for task in ready if task.caller == caller
        ]
    for task in list(live.all(Task)):
        put(live, replace(task, active=False))
    assert (queues.ready, queues.held, queues.loads) == ({}, {}, {})


@given(st.lists(st.sampled_from("abcd"), max_size=40))
def test_no_caller_is_served_twice_while_another_waits(callers):
    live = Memory()
    queues = Queues(live, 10)
    for number, caller in enumerate(callers):
        put(live, task_of(number, "ready", caller))
    served, left = Counter(), Counter(callers)
    for task in started(live, queues):
        assert all(served[task.caller] <= served[other] for other in +left)
        served[task.caller] += 1
        left[task.caller] -= 1
    assert not +left
