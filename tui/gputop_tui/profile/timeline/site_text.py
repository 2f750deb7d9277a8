"""Describes where an event comes from: its line, operator, module and stack."""

import textwrap
from collections.abc import Iterator
from itertools import groupby

from gputop.base.units import format_count
from gputop.model.stacks import Site, Stack
from gputop.present.report.source import format_frame, format_shapes
from gputop.stacks.frames import FrameKind, classify_stack, find_line, find_module
from gputop_tui.widgets.pane import Fields

_SOURCE_WIDTH = 58  # what a dialog leaves for an indented line


def site_summary(site: Site) -> list[str]:
    """Return short notes: the user's line, the operator, and whether it is backward work."""
    notes = [format_frame(find_line(site.frames)[0], with_text=False)] if site.frames else []
    notes += [site.operator.name] if site.operator else []
    return [*notes, "backward"] if site.is_backward else notes


def _stack_lines(stack: Stack) -> Iterator[str]:
    """Yield the frames from the outermost in, with each run of plumbing folded to a count."""
    line, _ = find_line(stack)
    pairs = zip(stack[::-1], classify_stack(stack)[::-1], strict=True)
    for is_folded, run in groupby(pairs, lambda p: p[1] >= FrameKind.PLUMBING and p[0] != line):
        frames = [frame for frame, _ in run]
        if is_folded:
            modules = ", ".join(frame.module for frame in frames if frame.module)
            count = format_count(len(frames), "framework frame")
            yield f"  … {count}, calling {modules}" if modules else f"  … {count}"
        else:
            for frame in frames:
                yield format_frame(frame, with_text=False)
                yield from (f"    {t}" for t in textwrap.wrap(frame.text or "", _SOURCE_WIDTH))


def site_fields(site: Site, lines_are_exact: bool) -> Fields:
    """Return what is known of a site but its stack."""
    line = find_line(site.frames)[0] if site.frames else None
    module, layer = find_module(site.frames)
    operator = site.operator
    inputs = operator and (operator.name, operator.dtype, format_shapes(operator.shapes or ()))
    note = None if lines_are_exact else "(the first line of its function)"
    fields = {
        "Line": line and "\n".join(filter(None, (format_frame(line, False), line.text, note))),
        "File": line and line.file,
        "Operator": inputs and "  ".join(filter(None, inputs)),
        "Module": f"{layer} in {module}" if layer else module,
        # Work outside any module, such as an optimizer's, may belong to neither pass.
        "Pass": "backward" if site.is_backward else module and "forward",
    }
    return [(label, text) for label, text in fields.items() if isinstance(text, str) and text]


def stack_fields(site: Site) -> Fields:
    return [("Stack", "\n".join(_stack_lines(site.frames)))] if site.frames else []
