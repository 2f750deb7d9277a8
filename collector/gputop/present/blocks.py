"""The blocks that a report is made of. They hold content, and leave layout to their reader."""

from typing import NamedTuple

import msgspec

from gputop.model.report import Finding, KernelCounters, SourceTotal


class TextBlock(msgspec.Struct, frozen=True, tag="text"):
    """Paragraphs under a title, which may point to a stretch of the timeline."""

    title: str
    lines: list[str] = []
    at_us: float | None = None
    duration_us: float | None = None
    is_warning: bool = False
    code: list[str] = []  # lines of source that stand before the paragraphs, and are not wrapped
    subtitle: str = ""
    finding: Finding | None = None  # that it tells of


class TableRow(NamedTuple):
    """A row whose last cell is a name. A shortened table keeps those of highest `priority`."""

    cells: tuple[str, ...]
    at_us: float | None = None
    priority: float = 0
    source: SourceTotal | None = None  # the line, module or operator that it is about


class ReportTable(msgspec.Struct, frozen=True, tag="table"):
    """A titled table. One without rows is not shown."""

    title: str
    headings: tuple[str, ...]
    rows: list[TableRow]
    subtitle: str = ""
    is_code: bool = False  # a name that is too long then loses its end, not its middle


class RooflinePlot(msgspec.Struct, frozen=True, tag="roofline"):
    """Kernels to plot under their GPU's peak rates, by the letter that marks each."""

    points: dict[str, KernelCounters]
    title: str = "Roofline"
    subtitle: str = "FLOP/s against FLOPs for each byte of DRAM traffic"


ReportBlock = TextBlock | ReportTable | RooflinePlot
