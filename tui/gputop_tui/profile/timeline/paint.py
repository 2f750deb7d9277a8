"""Draws the overview, the ruler and the lanes, as rows of styled cells."""

import math
import re
from functools import cache, lru_cache

import numpy as np
from rich.cells import cell_len
from rich.style import Style

from gputop.base.units import TIME_UNITS
from gputop_tui.drawing.text import (
    ACCENT,
    BADGE,
    DIM,
    NEUTRAL,
    PLAIN,
    SELECTED,
    fit_width,
    hard_wrap,
    level_glyph,
    split_cells,
)
from gputop_tui.profile.timeline.lanes import TimelineLane
from gputop_tui.profile.timeline.view import TraceView

Glyph = tuple[str, Style]  # one cell; the second of a wide character has no text
GlyphRow = list[Glyph]

_HUES = ("green", "cyan", "yellow", "magenta", "blue", "red")
_PALETTE = (*_HUES, *(f"bright_{hue}" for hue in _HUES))
_DARK_HUES = ("blue", "red", "magenta")
_MIN_BAR_FILL = 0.8  # how full a cell must be to count as part of a bar
_MIN_LABEL_WIDTH = 4
_MIN_WRAP_WIDTH = 8
_MIN_TICK_SPACING = 14
_BLANK = " ", PLAIN
_LINK_STYLE = Style(bold=True, reverse=True)


@cache
def _palette_styles(colour: int | None) -> tuple[Style, Style]:
    """For glyphs, and for text on a bar."""
    if colour is None:
        return DIM, Style(dim=True, reverse=True)
    hue = _PALETTE[colour]
    # Reversed rather than on a background, so that a bar is still a bar under NO_COLOR.
    text = "bright_white" if hue in _DARK_HUES else "black"
    return Style(color=hue), Style(color=hue, bgcolor=text, reverse=True)


def _palette_index(view: TraceView, name: str) -> int | None:
    return view.colours[name] % len(_PALETTE) if name in view.matching else None


def event_styles(view: TraceView, name: str) -> tuple[Style, Style]:
    return _palette_styles(_palette_index(view, name))


@lru_cache(maxsize=1)
def _overview_glyphs(view: TraceView, columns: int) -> list[str]:
    """Dotted before the first event, where work that was queued earlier may have run untraced."""
    edges = np.arange(columns + 1) * (view.lead + view.length) // columns - view.lead
    busy = view.overview.busy(edges)
    return [
        level_glyph(share) if end > 0 else "·" for share, end in zip(busy, edges[1:], strict=True)
    ]


def overview_row(view: TraceView, columns: int) -> GlyphRow:
    """The whole capture, with brackets round the part on screen."""
    start, whole = view.lead + view.start, view.lead + view.length
    first = min(start * columns // whole, columns - 2)
    last = min(max((start + view.span) * columns // whole, first + 1), columns - 1)
    row = [
        (c, NEUTRAL if first < x < last else DIM)
        for x, c in enumerate(_overview_glyphs(view, columns))
    ]
    row[first], row[last] = ("[", ACCENT), ("]", ACCENT)
    return row


def _time_to_column(view: TraceView, time: int, columns: int) -> int:
    return (time - view.start) * columns // view.span


def _visible_columns(view: TraceView, stretch: tuple[int, int], columns: int) -> range:
    """Those on screen."""
    first, last = (
        _time_to_column(view, t, columns) for t in (stretch[0], max(stretch[0], stretch[1] - 1))
    )
    return range(max(first, 0), min(last + 1, columns))


def ruler_row(view: TraceView, columns: int) -> GlyphRow:
    """Marked where the range is, and the place that a finding points at."""
    least = max(1.0, view.span * _MIN_TICK_SPACING / columns)
    decade = 10 ** math.floor(math.log10(least))
    pitch = next(decade * n for n in (1, 2, 5, 10) if decade * n >= least)
    scale, unit = next(u for u in TIME_UNITS if view.start + view.span >= u[0])
    decimals = max(0, round(math.log10(scale)) - len(str(pitch)) + 1)
    text = ""
    for tick in range(-(-view.start // pitch) * pitch, view.start + view.span, pitch):
        column = _time_to_column(view, tick, columns)
        label = f"▏{tick / scale:.{decimals}f} {unit}"
        if len(text) <= column <= columns - len(label):
            text = text.ljust(column) + label
    row = [(character, DIM) for character in text.ljust(columns)]
    for stretch, style in ((view.range, BADGE), (view.highlight, NEUTRAL + SELECTED)):
        for x in _visible_columns(view, stretch, columns) if stretch else ():
            row[x] = row[x][0], style
    return row


@lru_cache(maxsize=4096)
def _wrap_label(names: tuple[str, str], room: int, rows: int) -> list[list[str]]:
    """A name in as many lines as it needs and has, each split into cells."""
    short, tight = names
    text = short if cell_len(short) <= room else tight
    lines = [""]
    for word in re.findall(r"[^_]+_?|_", text):
        lines += [word] if cell_len(lines[-1] + word) > room else [lines.pop() + word]
    if len(lines) > rows or not all(0 < cell_len(line) <= room for line in lines):
        lines, last = hard_wrap(text, room), rows - 1 if room >= _MIN_WRAP_WIDTH else 0
        lines[last:] = [fit_width("".join(lines[last:]), room).rstrip()] if lines[last:] else []
    return [split_cells(line) for line in lines]


@cache
def _glyph_columns(colour: int | None, height: int) -> list[tuple[Glyph, ...]]:
    """A column from the top down, for each eighth of a row that it may be filled to."""
    style, _ = _palette_styles(colour)
    columns = (
        [level_glyph(n / height / 8, y, height) for y in range(height)]
        for n in range(8 * height + 1)
    )
    return [tuple(_BLANK if c == " " else (c, style) for c in column[::-1]) for column in columns]


def lane_rows(view: TraceView, lane: TimelineLane, columns: int, height: int) -> list[GlyphRow]:
    """An event wide enough is a named bar; elsewhere a cell's height is how busy it was."""
    busy, events = lane.columns(view.edges(columns))
    names = view.trace.name[events].tolist()
    glyphs = {
        n: _glyph_columns(_palette_index(view, view.trace.names[n]), height) for n in set(names)
    }
    eighths = np.maximum(np.rint(np.minimum(busy, 1) * height * 8), busy > 0).astype(int).tolist()
    cells = (glyphs[name][filled] for name, filled in zip(names, eighths, strict=True))
    rows: list[GlyphRow] = list(map(list, zip(*cells, strict=True)))

    firsts = np.flatnonzero(np.diff(events, prepend=-2))
    lengths, owners = np.diff(firsts, append=columns), events[firsts]
    gaps = np.append(lengths[1:] * (owners[1:] < 0), 0)
    roomy = (owners >= 0) & ((lengths > 1) | (gaps > _MIN_LABEL_WIDTH + 2))
    shares = busy.tolist()
    for x, length, event, gap in np.transpose((firsts, lengths, owners, gaps))[roomy].tolist():
        _paint_event(view, rows, shares, event, range(x, x + length), gap)
    return rows


def _paint_event(
    view: TraceView, rows: list[GlyphRow], busy: list[float], event: int, span: range, gap: int
) -> None:
    glyphs, on_bar = event_styles(view, view.name_of(event))
    solid = [x for x in span if busy[x] >= _MIN_BAR_FILL]
    if len(solid) >= 2:
        bar = [("▏", on_bar)] + [(" ", on_bar)] * (solid[-1] - solid[0])
        for row in rows:
            row[solid[0] : solid[-1] + 1] = bar
    if len(solid) > _MIN_LABEL_WIDTH:
        left, style = solid[0] + 1, on_bar
        lines = _wrap_label(view.short_names(event), len(solid) - 1, len(rows))
    elif gap > _MIN_LABEL_WIDTH + 2 and _dominates_cells(view, busy, event, span):
        left, style = span.stop, glyphs
        lines = _wrap_label(view.short_names(event), gap - 1, 1)
    else:
        return
    for row, text in zip(rows[(len(rows) - len(lines) + 1) // 2 :], lines, strict=False):
        row[left : left + len(text)] = [(character, style) for character in text]


def _dominates_cells(view: TraceView, busy: list[float], event: int, span: range) -> bool:
    """Whether a name beside these cells would speak for all that is in them."""
    start, end = view.interval(event)
    return sum(busy[x] for x in span) * view.span / len(busy) <= 1.5 * (end - start) + 1


def mark_link(view: TraceView, row: GlyphRow, event: int) -> None:
    """Shows the other end of the selection's link, in that event's own lane."""
    for x in _visible_columns(view, view.interval(event), len(row))[:1]:
        # It takes the place of the whole of a wide character.
        if not row[x][0]:
            row[x - 1] = " ", row[x - 1][1]
        elif x + 1 < len(row) and not row[x + 1][0]:
            row[x + 1] = " ", row[x + 1][1]
        row[x] = "◆", _LINK_STYLE


def marker_row(view: TraceView, columns: int, linked: int | None = None) -> GlyphRow:
    """Points at the selection from below, with a dotted line to what it is linked to."""
    start, end = view.interval(view.selected)
    if not (own := _visible_columns(view, (start, end), columns)):
        return [("←" if start < view.start else "→".rjust(columns), ACCENT)]
    cells = [" "] * columns
    if linked is not None:
        time = view.interval(linked)[0]
        for x in _visible_columns(view, (min(time, start), max(time, start)), columns):
            cells[x] = "·"
        for x in _visible_columns(view, (time, time), columns):
            cells[x] = "◆"
    cells[own.start : own.stop] = "▲" if len(own) == 1 else "└" + "─" * (len(own) - 2) + "┘"
    return [("".join(cells).rstrip(), ACCENT)]
