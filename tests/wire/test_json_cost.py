import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshgate.errors import TooLarge
from meshgate.wire import json as wire

TRICKY = st.text('"\\,:[{0a', max_size=8)
VALUES = st.recursive(
    st.one_of(st.none(), st.integers(0, 99), TRICKY),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(TRICKY, inner, max_size=6),
)


def marks(value):
    if isinstance(value, dict):
        return max(2 * len(value), 1) + sum(map(marks, value.values()))
    return max(len(value), 1) + sum(map(marks, value)) if isinstance(value, list) else 0


@given(VALUES, st.integers(0, 12))
def test_only_the_marks_outside_strings_count(value, limit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "MAX_MARKS", limit)
        if marks(value) <= limit:
            wire.check_cost(json.dumps(value).encode())
        else:
            with pytest.raises(TooLarge):
                wire.check_cost(json.dumps(value).encode())


def test_digits_count_only_in_one_number():
    wire.check_cost(json.dumps(["9" * 500_000, 10**399, 10**399]).encode())
    with pytest.raises(TooLarge, match="400 digits"):
        wire.check_cost(json.dumps(["9" * 500_000, 10**400]).encode())
