"""The tabs under the timeline."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gputop.base.units import format_ns
from gputop.present.report import tables
from gputop.present.report.counters import ReportBlock, counter_blocks
from gputop.present.report.paragraphs import TextBlock, text_blocks
from gputop_tui.drawing.text import ACCENT, BADGE, BOLD, DIM, SELECTED, TextLine
from gputop_tui.keys import COUNTERS_TAB, FINDINGS_TAB, KERNELS_TAB
from gputop_tui.profile.timeline.view import TraceView

_GRAPHS_TAB, _TIME_TAB, _OPERATORS_TAB = 3, 6, 7
_MAX_GRAPH_NODES = 5
_FLOPS_HINT_BY_LIVE = {True: "press C and then f", False: "capture with --metrics flops"}


class ReportTab(NamedTuple):
    title: str
    blocks: Callable[[TraceView], Sequence[ReportBlock]]
    if_empty: str = ""
    searched: bool = True


def _finding_blocks(view: TraceView) -> list[TextBlock]:
    more = "Press L to capture for longer." if view.live else "Record for longer."
    more = "Press Esc to release the range." if view.range else more
    troubles = [TextBlock("Failed", view.troubles, is_warning=True)] * bool(view.troubles)
    return text_blocks(view.range_report, more) + troubles


# By key. 1 is the timeline.
TABS = {
    KERNELS_TAB: ReportTab("Kernels", lambda view: tables.kernel_tables(view.range_report)),
    _GRAPHS_TAB: ReportTab(
        "Graphs",
        lambda view: tables.graph_tables(view.range_report, _MAX_GRAPH_NODES),
        "No CUDA or HIP graph ran here.",
    ),
    FINDINGS_TAB: ReportTab("Findings", _finding_blocks, "No kernel ran here."),
    COUNTERS_TAB: ReportTab(
        "Counters",
        lambda view: counter_blocks(view.range_report, _FLOPS_HINT_BY_LIVE[view.live]),
        "This trace has no hardware counters. To measure a running job's, press C on it in the "
        "monitor, or run gputop capture --counters. Public builds of PyTorch record none, even "
        "if profiler_metrics asks for them.",
    ),
    _TIME_TAB: ReportTab(
        "Time",
        lambda view: tables.time_tables(view.range_report),
        "No GPU work ran here.",
        searched=False,
    ),
    _OPERATORS_TAB: ReportTab(
        "Operators",
        lambda view: tables.host_tables(view.range_report),
        "Nothing was recorded on the host. Operators are in torch.profiler's traces; a capture "
        "has calls with --api, and NVTX ranges if the job was started with gputop run.",
    ),
}


def _range_badge(view: TraceView) -> str:
    if not view.range:
        return ""
    (busy,) = view.overview.busy(np.array(view.range))
    return (
        f" range {format_ns(view.range[1] - view.range[0])}"
        + f", busy {busy:.0%}" * view.overview.on_gpu
        + " "
    )


_COLLAPSE_ORDER = _OPERATORS_TAB, _TIME_TAB, _GRAPHS_TAB, KERNELS_TAB


def _tab_titles(view: TraceView, tab: int, width: int) -> dict[int, str]:
    """Where there is no room, the less used tabs show only their keys."""
    titles = {key: f" {key} {each.title} " for key, each in TABS.items()}
    if count := len(view.range_report.findings):
        titles[FINDINGS_TAB] += f"({count}) "
    without_counters = COUNTERS_TAB, *_COLLAPSE_ORDER, FINDINGS_TAB
    for key in (*_COLLAPSE_ORDER, COUNTERS_TAB) if view.report.counters else without_counters:
        if key != tab and len("".join(titles.values()) + _range_badge(view)) + 3 > width:
            titles[key] = f" {key} "
    return titles


def tab_at(view: TraceView, tab: int, width: int, x: int) -> int:
    titles = _tab_titles(view, tab, width)
    ends = itertools.accumulate(map(len, titles.values()))
    return next((key for key, end in zip(titles, ends, strict=True) if x - 2 < end), tab)


def draw_tab_bar(
    view: TraceView, tab: int, facts: list[str], width: int, focused: bool
) -> TextLine:
    dash, style = ("━", ACCENT) if focused else ("─", DIM)
    line = TextLine(f" {dash}", style)
    for key, title in _tab_titles(view, tab, width).items():
        if key == tab:
            line.add(title, (ACCENT if focused else BOLD) + SELECTED)
        else:
            line.add(title[:2], ACCENT).add(title[2:], DIM)
    line.add(_range_badge(view), BADGE).add_fitting(facts, width - 3)
    return line.add(" " * bool(facts or view.range)).pad(width - 1, dash, style)
