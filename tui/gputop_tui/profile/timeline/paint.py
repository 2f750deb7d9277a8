"""Draws the timeline's overview, ruler, lanes and marker, as rows of styled cells."""

import math
import re
from functools import cache, lru_cache

import numpy as np
from rich.cells import cell_len
from rich.style import Style

from gputop.base.units import TIME_UNITS
from gputop_tui.drawing.styles import ACCENT, BADGE, DIM, NEUTRAL, PLAIN, SELECTED, bar_style
from gputop_tui.drawing.text import LEVEL_GLYPHS, fit_width, hard_wrap, level_glyph, split_cells
from gputop_tui.profile.timeline.lanes import TimelineLane
from gputop_tui.profile.timeline.view import TraceView

Glyph = tuple[str, Style]  # one cell; the second of a wide character has no text
GlyphRow = list[Glyph]

_HUES = ("green", "cyan", "yellow", "magenta", "blue", "red")
_PALETTE = (*_HUES, *(f"bright_{hue}" for hue in _HUES))
_MIN_BAR_FILL = 0.8  # how full a cell must be to count as part of a bar
_MIN_LABEL_WIDTH = 4
_MIN_WRAP_WIDTH = 8
_MIN_TICK_SPACING = 14
_BLANK = " ", PLAIN
# What work that is not marked shows in place of each level.
_SHADES = {level: ("╌" if level in "▁▂▃" else "░", DIM) for level in LEVEL_GLYPHS[1:]}
_LINK_STYLE = Style(bold=True, reverse=True)


@cache
def _palette_styles(colour: int | None) -> tuple[Style, Style]:
    hue = None if colour is None else _PALETTE[colour]
    return Style(color=hue) if hue else DIM, bar_style(hue)


def _palette_index(view: TraceView, name: str) -> int | None:
    return view.colours[name] % len(_PALETTE) if view.marks or name in view.matching_names else None


def event_styles(view: TraceView, name: str) -> tuple[Style, Style]:
    """Return the style of an event's glyphs, and of text on its bar. A search dims the others."""
    return _palette_styles(_palette_index(view, name))


@lru_cache(maxsize=2)
def _overview_glyphs(view: TraceView, lane: TimelineLane, columns: int) -> list[str]:
    edges = np.arange(columns + 1) * view.total_ns // columns - view.lead_in_ns
    cells = zip(lane.busy_fractions(edges).tolist(), edges[1:], strict=True)
    # Dotted before the first event, where work that was queued earlier may have run untraced.
    return [level_glyph(busy) if end > 0 else "·" for busy, end in cells]


def _shade_unmarked(levels: list[str], marked: GlyphRow) -> GlyphRow:
    """Return the marked work's row, shaded where there is only other work."""
    return [
        _SHADES.get(level, own) if own[0] == " " and not own[1].reverse else own
        for level, own in zip(levels, marked, strict=True)
    ]


def overview_row(view: TraceView, columns: int) -> GlyphRow:
    """Draw the whole capture, with brackets round the part on screen."""
    total = view.total_ns
    first = min((view.lead_in_ns + view.start_ns) * columns // total, columns - 2)
    last = min(max((view.lead_in_ns + view.end_ns) * columns // total, first + 1), columns - 1)
    glyphs = _overview_glyphs(view, view.overview, columns)
    row = [(glyph, NEUTRAL if first < x < last else DIM) for x, glyph in enumerate(glyphs)]
    if view.marks:
        marked = _overview_glyphs(view, view.marks.lanes[view.overview], columns)
        row = _shade_unmarked(glyphs, [(g, DIM if g == "·" else NEUTRAL) for g in marked])
    row[first], row[last] = ("[", ACCENT), ("]", ACCENT)
    return row


def _time_to_column(view: TraceView, time: int, columns: int) -> int:
    return (time - view.start_ns) * columns // view.span_ns


def _visible_columns(view: TraceView, start: int, end: int, columns: int) -> range:
    first = _time_to_column(view, start, columns)
    last = _time_to_column(view, max(start, end - 1), columns)
    return range(max(first, 0), min(last + 1, columns))


def ruler_row(view: TraceView, columns: int) -> GlyphRow:
    """Draw the times, marked where the range is and where a finding points."""
    min_step = max(1.0, view.span_ns * _MIN_TICK_SPACING / columns)
    decade = 10 ** math.floor(math.log10(min_step))
    step = next(decade * n for n in (1, 2, 5, 10) if decade * n >= min_step)
    scale, unit = next(u for u in TIME_UNITS if view.end_ns >= u[0])
    decimals = max(0, round(math.log10(scale)) - len(str(step)) + 1)
    text = ""
    for tick in range(-(-view.start_ns // step) * step, view.end_ns, step):
        column = _time_to_column(view, tick, columns)
        label = f"▏{tick / scale:.{decimals}f} {unit}"
        if len(text) <= column <= columns - len(label):
            text = text.ljust(column) + label
    row = [(character, DIM) for character in text.ljust(columns)]
    for interval, style in ((view.time_range, BADGE), (view.highlight, NEUTRAL + SELECTED)):
        if interval:
            for x in _visible_columns(view, *interval, columns):
                row[x] = row[x][0], style
    return row


@lru_cache(maxsize=4096)
def _wrap_label(names: tuple[str, str], width: int, height: int) -> list[list[str]]:
    """Wrap a name at its underscores if it fits so, or else anywhere. Return each line's cells."""
    short, shortest = names
    text = short if cell_len(short) <= width else shortest
    lines = [""]
    for word in re.findall(r"[^_]+_?|_", text):
        lines += [word] if cell_len(lines[-1] + word) > width else [lines.pop() + word]
    if len(lines) > height or not all(0 < cell_len(line) <= width for line in lines):
        lines = hard_wrap(text, width)
        last = height - 1 if width >= _MIN_WRAP_WIDTH else 0
        lines[last:] = [fit_width("".join(lines[last:]), width).rstrip()] if lines[last:] else []
    return [split_cells(line) for line in lines]


@cache
def _glyph_columns(colour: int | None, height: int) -> list[tuple[Glyph, ...]]:
    """Return a column from the top down, for each eighth of a row that it may be filled to."""
    style, _ = _palette_styles(colour)
    columns = (
        [level_glyph(eighths / height / 8, y, height) for y in range(height)]
        for eighths in range(8 * height + 1)
    )
    return [tuple(_BLANK if c == " " else (c, style) for c in column[::-1]) for column in columns]


def lane_rows(view: TraceView, lane: TimelineLane, columns: int, height: int) -> list[GlyphRow]:
    """Draw a lane. While there are marks, the other work on the GPU is only a shade."""
    if not (view.marks and lane.on_gpu):
        return _event_rows(view, lane, columns, height)
    busy = lane.busy_fractions(view.column_edges(columns)).tolist()
    levels = [[level_glyph(b, y, height) for b in busy] for y in reversed(range(height))]
    marked = view.marks.lanes.get(lane)
    rows = _event_rows(view, marked, columns, height) if marked else [[_BLANK] * columns] * height
    return list(map(_shade_unmarked, levels, rows))


def _event_rows(view: TraceView, lane: TimelineLane, columns: int, height: int) -> list[GlyphRow]:
    """Draw events. A wide one is a named bar; elsewhere a cell's height is how busy it was."""
    busy, events = lane.bin_events(view.column_edges(columns))
    ids = view.trace.name[events].tolist()
    names = view.trace.names
    glyphs = {n: _glyph_columns(_palette_index(view, names[n]), height) for n in set(ids)}
    eighths = np.maximum(np.rint(np.minimum(busy, 1) * height * 8), busy > 0).astype(int).tolist()
    cells = (glyphs[name_id][filled] for name_id, filled in zip(ids, eighths, strict=True))
    rows: list[GlyphRow] = list(map(list, zip(*cells, strict=True)))

    # Runs of columns that one event owns, each with the length of the gap after it.
    firsts = np.flatnonzero(np.diff(events, prepend=-2))
    lengths = np.diff(firsts, append=columns)
    owners = events[firsts]
    gaps = np.append(np.where(owners[1:] < 0, lengths[1:], 0), 0)
    is_wide = (owners >= 0) & ((lengths > 1) | (gaps > _MIN_LABEL_WIDTH + 2))
    fractions = busy.tolist()
    for x, length, event, gap in np.transpose((firsts, lengths, owners, gaps))[is_wide].tolist():
        _paint_event(view, rows, fractions, event, range(x, x + length), gap)
    return rows


def _paint_event(
    view: TraceView, rows: list[GlyphRow], busy: list[float], event: int, run: range, gap: int
) -> None:
    """Paint an event's run of columns as a bar, and its name on the bar or in the gap after it."""
    glyph_style, text_style = event_styles(view, view.name_of(event))
    solid = [x for x in run if busy[x] >= _MIN_BAR_FILL]
    if len(solid) >= 2:
        bar = [("▏", text_style)] + [(" ", text_style)] * (solid[-1] - solid[0])
        for row in rows:
            row[solid[0] : solid[-1] + 1] = bar
    if len(solid) > _MIN_LABEL_WIDTH:
        left, style = solid[0] + 1, text_style
        lines = _wrap_label(view.short_names(event), len(solid) - 1, len(rows))
    elif view.marks and view.marks.is_marked[event]:  # the gap after it may hold other work
        return
    elif gap > _MIN_LABEL_WIDTH + 2 and _dominates_cells(view, busy, event, run):
        left, style = run.stop, glyph_style
        lines = _wrap_label(view.short_names(event), gap - 1, 1)
    else:
        return
    for row, text in zip(rows[(len(rows) - len(lines) + 1) // 2 :], lines, strict=False):
        row[left : left + len(text)] = [(character, style) for character in text]


def _dominates_cells(view: TraceView, busy: list[float], event: int, run: range) -> bool:
    """Return whether the event is most of the work in these cells, so that it may name them."""
    start, end = view.interval(event)
    return sum(busy[x] for x in run) * view.span_ns / len(busy) <= 1.5 * (end - start) + 1


def mark_link(view: TraceView, row: GlyphRow, event: int) -> None:
    """Mark the other end of the selection's link, in that event's own lane."""
    if not (visible := _visible_columns(view, *view.interval(event), len(row))):
        return
    x = visible[0]
    # The mark replaces the whole of a wide character.
    if not row[x][0]:
        row[x - 1] = " ", row[x - 1][1]
    elif x + 1 < len(row) and not row[x + 1][0]:
        row[x + 1] = " ", row[x + 1][1]
    row[x] = "◆", _LINK_STYLE


def marker_text(view: TraceView, columns: int, linked: int | None = None) -> str:
    """Draw a pointer up to the selection, with a dotted line to the event that it is linked to."""
    start, end = view.interval(view.selected)
    if not (own := _visible_columns(view, start, end, columns)):
        return "←" if start < view.start_ns else "→".rjust(columns)
    cells = [" "] * columns
    if linked is not None:
        time, _ = view.interval(linked)
        for x in _visible_columns(view, min(time, start), max(time, start), columns):
            cells[x] = "·"
        for x in _visible_columns(view, time, time, columns):
            cells[x] = "◆"
    cells[own.start : own.stop] = "▲" if len(own) == 1 else "└" + "─" * (len(own) - 2) + "┘"
    return "".join(cells).rstrip()
