"""Lays out rows of text in aligned columns."""

import sys
from collections.abc import Sequence


def escape_for_stdout(text: str) -> str:
    """Spell out what stdout cannot encode, as printing would."""
    return text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def cell_width(text: str) -> int:
    """The number of terminal cells that it fills."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # which most commands need not load

    return cell_len(text)


def align_columns(rows: Sequence[Sequence[str]], left: Sequence[bool]) -> list[str]:
    """Aligned lines. A row with fewer cells ends in one that runs on."""
    widths = [
        max(cell_width(row[n]) for row in rows if len(row) == len(left) or n < len(row) - 1)
        for n in range(len(left))
    ]
    lines = []
    for row in rows:
        gaps = (" " * (width - cell_width(cell)) for cell, width in zip(row, widths, strict=False))
        padded = (
            cell + gap if flush else gap + cell
            for cell, gap, flush in zip(row, gaps, left, strict=False)
        )
        lines.append("  ".join(padded).rstrip())
    return lines
