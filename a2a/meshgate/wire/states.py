"""The life of a task: its states, and the moves between them (A2A §4.1.3)."""

from typing import Final

from meshgate.wire.a2a import State

SUBMITTED: Final = "TASK_STATE_SUBMITTED"
WORKING: Final = "TASK_STATE_WORKING"
COMPLETED: Final = "TASK_STATE_COMPLETED"
FAILED: Final = "TASK_STATE_FAILED"
CANCELED: Final = "TASK_STATE_CANCELED"
REJECTED: Final = "TASK_STATE_REJECTED"
INPUT_REQUIRED: Final = "TASK_STATE_INPUT_REQUIRED"
AUTH_REQUIRED: Final = "TASK_STATE_AUTH_REQUIRED"

ACTIVE: frozenset[State] = frozenset({SUBMITTED, WORKING})
INTERRUPTED: frozenset[State] = frozenset({INPUT_REQUIRED, AUTH_REQUIRED})
UNSUCCESSFUL: frozenset[State] = frozenset({FAILED, CANCELED, REJECTED})
TERMINAL: frozenset[State] = UNSUCCESSFUL | {COMPLETED}
SETTLED = TERMINAL | INTERRUPTED
ALL = ACTIVE | SETTLED

MOVES: dict[State, frozenset[State]] = {
    SUBMITTED: frozenset({SUBMITTED, WORKING, FAILED, CANCELED}),  # the first, to say what it waits for
    WORKING: ALL,  # back to SUBMITTED when its worker dies and it may be tried again
    INPUT_REQUIRED: frozenset({SUBMITTED, CANCELED}),
    AUTH_REQUIRED: frozenset({SUBMITTED, CANCELED}),
    COMPLETED: frozenset(),
    FAILED: frozenset(),
    CANCELED: frozenset(),
    REJECTED: frozenset(),
}


def plain(state: str) -> str:
    """`TASK_STATE_INPUT_REQUIRED` as people, and A2A 0.3, write it: `input-required`."""
    return state.removeprefix("TASK_STATE_").lower().replace("_", "-")
