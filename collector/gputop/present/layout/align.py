"""Aligns rows of text in columns."""

import sys
from collections.abc import Sequence


def escape_for_stdout(text: str) -> str:
    """Escape the characters that stdout cannot encode, as printing would."""
    return text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def cell_width(text: str) -> int:
    """Return the number of terminal cells that the text fills."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # which most commands need not load

    return cell_len(text)


def cut_to_width(text: str, width: int | None, ellipsis: str = "...") -> str:
    """Shorten a line that is wider than this. With no width it stays whole."""
    if width is None or cell_width(text) <= width:
        return text
    text = text[: max(0, width - len(ellipsis))]
    while text and cell_width(text) > width - len(ellipsis):
        text = text[:-1]
    return text + ellipsis


def align_columns(rows: Sequence[Sequence[str]], left: Sequence[bool]) -> list[str]:
    """Return a line for each row. `left` says which columns are flush left.

    The last cell of a row with too few may run on under the remaining columns.
    """
    widths = [
        max(cell_width(row[n]) for row in rows if len(row) == len(left) or n < len(row) - 1)
        for n in range(len(left))
    ]
    lines = []
    for row in rows:
        cells = []
        for cell, width, flush_left in zip(row, widths, left, strict=False):
            padding = " " * (width - cell_width(cell))
            cells.append(cell + padding if flush_left else padding + cell)
        lines.append("  ".join(cells).rstrip())
    return lines
