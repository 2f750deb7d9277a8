"""The rows of the process pane: their order, their filter and their cursor."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.model.config import Config
from gputop.model.snapshot import Process
from gputop.present.monitor.columns import shorten_paths
from gputop_tui.monitor.panes import process_list
from gputop_tui.monitor.panes.process_list import PROCESS_COLUMNS_BY_NAME, matches_filter
from gputop_tui.monitor.panes.processes import ProcessPane
from tests.fakes.host import snapshot_at


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([[(20, 1), (30, 1)]], (20, 1)),  # the driver now says which GPU it is on
        ([[(5, None), (10, None), (20, 1)]], (20, 1)),
        ([[], [(10, None), (20, None)]], (20, None)),  # the collector was silent
        ([[(20, 1)], [(20, 0), (20, 1), (30, 1)]], (20, 1)),  # it opened a second GPU
        ([[(10, None), (30, None)]], (30, None)),  # it ended
    ],
)
def test_the_cursor_keeps_its_process_when_the_row_changes(samples, expected):
    pane = ProcessPane(Config(), has_cli_filter=False, open_details=None)
    pane.redraw = lambda: None
    pane.show(tuple(Process(pid) for pid in (10, 20, 30)), ancestors=())
    pane.select(1)
    for rows in samples:
        pane.show(tuple(Process(pid, gpu) for pid, gpu in rows), ancestors=())
    assert (pane.selected.pid, pane.selected.gpu) == expected


@pytest.mark.parametrize("name", PROCESS_COLUMNS_BY_NAME)
@pytest.mark.parametrize("descending", [False, True])
def test_every_column_sorts_with_unknown_values_last(name, descending):
    column = PROCESS_COLUMNS_BY_NAME[name]
    rows = (Process(9_000_000), *snapshot_at(20, 8, 8).processes)
    value_of = column.sort_key or (lambda row: column.format(row).casefold())
    values = [value_of(row) for row in process_list.sort_processes(rows, column, descending)]
    known = sorted((value for value in values if value is not None), reverse=descending)
    assert values == known + [None] * (len(rows) - len(known))


def test_filters():
    row = Process(711, 1, "ana", "python http://x", slurm_job="81234", type="graphics")
    for word in ("81234", "user:an", "gpu:1", "type:graphics", "http://x", "job:812"):
        assert matches_filter(row, [word])
    for word in ("gpu:11", "pid:71", "user:python"):
        assert not matches_filter(row, ["ana", word])


@given(st.lists(st.integers(0, 8), min_size=1, max_size=8))
def test_a_tree_lists_every_row_once_whatever_the_parents(parents):
    rows = [Process(pid, start_ticks=1, parent_pid=p) for pid, p in enumerate(parents, 1)]
    listed = [row.pid for _, row in process_list.build_tree(rows, rows)]
    assert sorted(listed) == [row.pid for row in rows]


@pytest.mark.parametrize(
    ("command", "short"),
    [
        ("/opt/conda/envs/ml/bin/python /home/ml/src/train.py", "python …/train.py"),
        ("python a.py --data=/mnt/shared/set/v2 /nfs/x", "python a.py --data=…/v2 /nfs/x"),
        ("vllm serve meta-llama/Llama-3 /mnt/shared/out/", "vllm serve meta-llama/Llama-3 …/out/"),
    ],
)
def test_a_command_that_does_not_fit_loses_its_folders(command, short):
    assert shorten_paths(command) == short
