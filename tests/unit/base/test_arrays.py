import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gputop.base.arrays import group_by, is_in

NUMBERS = st.lists(st.sampled_from([-3, 0, 1, 2, 1 << 40]), max_size=8)


@given(NUMBERS, NUMBERS)
def test_is_in_agrees_with_python(values, among):
    found = is_in(np.array(values, np.int64), np.array(among, np.int64))
    assert found.tolist() == [value in among for value in values]


@given(NUMBERS)
def test_groups_are_in_order_of_key_and_keep_their_order(keys):
    groups = group_by(np.array(keys, np.int64), np.arange(len(keys)))
    assert [(key, rows.tolist()) for key, rows in groups] == [
        (key, [row for row, each in enumerate(keys) if each == key]) for key in sorted(set(keys))
    ]
