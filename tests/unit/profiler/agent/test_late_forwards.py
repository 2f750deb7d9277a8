import numpy as np
import pytest

from gputop.profiler.agent.decode import RECORD_DTYPE
from gputop.profiler.agent.late_forwards import match_late_forwards


def backward(number, first_node, names, sites=None):
    """Return a pass's records as it runs its nodes: from the highest down. Letters are names."""
    nodes = np.zeros(len(names), RECORD_DTYPE)
    nodes["graph"], nodes["node"] = number, first_node + np.arange(len(names))
    nodes["name"], nodes["site"] = list(map(ord, names)), sites or 0
    return nodes[::-1]


def match(*passes, finished=99):
    return match_late_forwards(np.concatenate(passes), finished)


EARLY = backward(0, 10, "abc")
LATER = backward(1, 20, "abc", [1, 2, 3])


def test_nodes_take_the_sites_of_their_counterparts_in_a_later_step():
    assert match(EARLY, LATER) == {10: 1, 11: 2, 12: 3}


def test_a_window_may_open_in_either_pass():
    assert match(backward(0, 10, "abc", [0, 0, 3]), LATER) == {10: 1, 11: 2}
    assert match(backward(0, 10, "a"), LATER) == {10: 1}


@pytest.mark.parametrize(
    "passes",
    [
        [EARLY],
        [LATER],
        [EARLY, backward(1, 20, "abd", [1, 2, 3])],
        [EARLY, backward(1, 20, "ab", [1, 2])],
        [backward(0, 10, "abab", [0, 0, 1, 2])],
    ],
    ids=["no later step", "all linked", "another name", "fewer nodes", "its own later layers"],
)
def test_nothing_is_guessed(passes):
    assert match(*passes) == {}


def test_a_pass_that_has_not_finished_is_no_counterpart():
    unfinished = backward(1, 22, "a", [3])
    assert match(backward(0, 10, "a"), unfinished, finished=1) == {}
    assert match(EARLY, LATER, finished=2) == {10: 1, 11: 2, 12: 3}


def test_a_pass_of_another_network_is_passed_over():
    other, same = backward(1, 20, "xyz", [7, 8, 9]), backward(2, 30, "abc", [1, 2, 3])
    assert match(EARLY, other, same) == {10: 1, 11: 2, 12: 3}


def test_where_two_networks_have_the_same_names_only_the_sites_that_agree_are_taken():
    assert match(EARLY, LATER, backward(2, 30, "abc", [1, 8, 9])) == {10: 1}


def test_each_thread_numbers_its_own_nodes():
    thread = 1 << 32
    others = backward(0, thread + 10, "ab"), backward(1, thread + 50, "ab", [8, 9])
    assert match(EARLY, LATER, *others) == {10: 1, 11: 2, 12: 3, thread + 10: 8, thread + 11: 9}
    assert match(EARLY, backward(1, thread + 20, "abc", [1, 2, 3])) == {}
