"""The line of tab titles."""

import itertools

import numpy as np

from gputop.base.units import format_ns
from gputop_tui.drawing.styles import ACCENT, BADGE, BOLD, DIM, SELECTED
from gputop_tui.drawing.text import TextLine
from gputop_tui.profile.tabs import Tab
from gputop_tui.profile.timeline.view import TraceView

_TITLES = {tab: f" {tab.value} {tab.name.title()} " for tab in list(Tab)[1:]}
_COLLAPSE_ORDER = (
    *(Tab.OPERATORS, Tab.TIME, Tab.GRAPHS, Tab.FLAME),
    *(Tab.KERNELS, Tab.LINES, Tab.COUNTERS, Tab.FINDINGS),
)
_NOTE_WIDTH = 8  # kept free, to say how much is out of sight


def _range_badge(view: TraceView) -> str:
    if not view.time_range:
        return ""
    start, end = view.time_range
    (fraction,) = view.overview.busy_fractions(np.array([start, end]))
    busy = f", busy {fraction:.0%}" if view.overview.on_gpu else ""
    return f" range {format_ns(end - start)}{busy} "


def _fit_titles(view: TraceView, open_tab: Tab, width: int) -> dict[Tab, str]:
    """Return the titles. Where they do not fit, empty and less used tabs show only keys."""
    titles = dict(_TITLES)
    if count := len(view.range_report.findings):
        titles[Tab.FINDINGS] += f"({count}) "
    available = width - (len(_range_badge(view)) or _NOTE_WIDTH) - 3
    report = view.report
    contents = {
        Tab.COUNTERS: report.counters,
        Tab.GRAPHS: report.graphs,
        Tab.FLAME: report.lines,
        Tab.LINES: report.lines,
    }
    for tab in (*(tab for tab, content in contents.items() if not content), *_COLLAPSE_ORDER):
        if tab != open_tab and sum(map(len, titles.values())) > available:
            titles[tab] = f" {tab.value} "
    return titles


def tab_at(view: TraceView, open_tab: Tab, width: int, x: int) -> Tab:
    """Return the tab whose title is at column `x`, or else the open one."""
    titles = _fit_titles(view, open_tab, width)
    ends = itertools.accumulate(map(len, titles.values()))
    return next((tab for tab, end in zip(titles, ends, strict=True) if x - 2 < end), open_tab)


def draw_tab_bar(view: TraceView, open_tab: Tab, note: str, width: int, focused: bool) -> TextLine:
    dash, style = ("━", ACCENT) if focused else ("─", DIM)
    line = TextLine(f" {dash}", style)
    for tab, title in _fit_titles(view, open_tab, width).items():
        if tab == open_tab:
            line.add(title, (ACCENT if focused else BOLD) + SELECTED)
        else:
            line.add(title[:2], ACCENT).add(title[2:], DIM)
    line.add(_range_badge(view), BADGE).add_if_fits([note], width - 3)
    return line.add(" " if note or view.time_range else "").pad(width - 1, dash, style)
