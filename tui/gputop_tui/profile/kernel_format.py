"""Formatting that the kernel table and the live kernels share."""

import re
from collections.abc import Sequence
from itertools import takewhile

from rich.cells import cell_len

from gputop.model.kernel_rates import KernelRate
from gputop.model.report import KernelTotal
from gputop_tui.drawing.text import elide_middle, fit_width

_Kernel = KernelTotal | KernelRate

_MIN_SUFFIX_WIDTH = 30


def _distinct_suffix(name: str, similar: list[str]) -> str:
    """Return a name from the word where it begins to differ from the similar ones."""
    words = [re.findall(r"[^\W_]+|.", other) for other in similar]
    common = takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))
    return "…" + name[sum(len(column[0]) for column in common) :]


def format_kernel_name(kernel: _Kernel, kernels: Sequence[_Kernel], width: int) -> tuple[str, str]:
    """Return a name and a suffix that, within `width`, tell a kernel from its look-alikes."""
    name = elide_middle(kernel.name, width)
    similar = [other for other in kernels if elide_middle(other.name, width) == name]
    if len({other.name for other in similar}) > 1:
        suffix = _distinct_suffix(kernel.name, [other.name for other in similar])
        return fit_width(kernel.name[: width // 4] + suffix, width).rstrip(), ""
    free = width - cell_len(name) - 2
    if len(similar) > 1 and free > _MIN_SUFFIX_WIDTH:
        suffix = _distinct_suffix(kernel.raw_name, [other.raw_name for other in similar])
        return name, "  " + fit_width(suffix, free)
    return name, ""


def share_bar_width(width: int) -> int:
    return 0 if width < 70 else 6 if width < 110 else 20
