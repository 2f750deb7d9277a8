"""The tabs under the timeline."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gputop.base.units import duration
from gputop.present.report import tables
from gputop.present.report.counters import Block, counter_blocks
from gputop.present.report.paragraphs import Passage, passages
from gputop_tui.drawing import ACCENT, BADGE, BOLD, CHOSEN, DIM, Line
from gputop_tui.keys import COUNTERS_TAB, FINDINGS_TAB, KERNELS_TAB
from gputop_tui.timeline.view import CaptureView

_GRAPHS_TAB, _TIME_TAB, _OPERATORS_TAB = 3, 6, 7
_COSTLIEST_NODES = 5
_FOR_FLOPS = {True: "press C and then f", False: "capture with --metrics flops"}


class Tab(NamedTuple):
    title: str
    blocks: Callable[[CaptureView], Sequence[Block]]
    if_empty: str = ""
    searched: bool = True


def _findings(view: CaptureView) -> list[Passage]:
    more = "Press L to capture for longer." if view.live else "Record for longer."
    more = "Press Esc to release the range." if view.range else more
    troubles = [Passage("Failed", view.troubles, alarming=True)] * bool(view.troubles)
    return passages(view.shown, more) + troubles


# By key. 1 is the timeline.
TABS = {
    KERNELS_TAB: Tab("Kernels", lambda view: tables.kernel_tables(view.shown)),
    _GRAPHS_TAB: Tab(
        "Graphs",
        lambda view: tables.graph_tables(view.shown, _COSTLIEST_NODES),
        "No CUDA or HIP graph ran here.",
    ),
    FINDINGS_TAB: Tab("Findings", _findings, "No kernel ran here."),
    COUNTERS_TAB: Tab(
        "Counters",
        lambda view: counter_blocks(view.shown, _FOR_FLOPS[view.live]),
        "This trace has no hardware counters. To measure a running job's, press C on it in the "
        "monitor, or run gputop capture --counters. Public builds of PyTorch record none, even "
        "if profiler_metrics asks for them.",
    ),
    _TIME_TAB: Tab(
        "Time", lambda view: tables.time_tables(view.shown), "No GPU work ran here.", searched=False
    ),
    _OPERATORS_TAB: Tab(
        "Operators",
        lambda view: tables.host_tables(view.shown),
        "Nothing was recorded on the host. Operators are in torch.profiler's traces; a capture "
        "has calls with --api, and NVTX ranges if the job was started with gputop run.",
    ),
}


def _badge(view: CaptureView) -> str:
    if not view.range:
        return ""
    (busy,) = view.overview.busy(np.array(view.range))
    return (
        f" range {duration(view.range[1] - view.range[0])}"
        + f", busy {busy:.0%}" * view.overview.on_gpu
        + " "
    )


_LESS_USED = _OPERATORS_TAB, _TIME_TAB, _GRAPHS_TAB, KERNELS_TAB


def _titles(view: CaptureView, tab: int, width: int) -> dict[int, str]:
    """Where there is no room, the less used tabs show only their keys."""
    titles = {key: f" {key} {each.title} " for key, each in TABS.items()}
    if count := len(view.shown.findings):
        titles[FINDINGS_TAB] += f"({count}) "
    without_counters = COUNTERS_TAB, *_LESS_USED, FINDINGS_TAB
    for key in (*_LESS_USED, COUNTERS_TAB) if view.report.counters else without_counters:
        if key != tab and len("".join(titles.values()) + _badge(view)) + 3 > width:
            titles[key] = f" {key} "
    return titles


def tab_at(view: CaptureView, tab: int, width: int, x: int) -> int:
    titles = _titles(view, tab, width)
    ends = itertools.accumulate(map(len, titles.values()))
    return next((key for key, end in zip(titles, ends, strict=True) if x - 2 < end), tab)


def tab_bar(view: CaptureView, tab: int, facts: list[str], width: int, focused: bool) -> Line:
    dash, style = ("━", ACCENT) if focused else ("─", DIM)
    line = Line(f" {dash}", style)
    for key, title in _titles(view, tab, width).items():
        if key == tab:
            line.add(title, (ACCENT if focused else BOLD) + CHOSEN)
        else:
            line.add(title[:2], ACCENT).add(title[2:], DIM)
    line.add(_badge(view), BADGE).add_fitting(facts, width - 3)
    return line.add(" " * bool(facts or view.range)).pad(width - 1, dash, style)
