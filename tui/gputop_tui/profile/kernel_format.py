"""What the tables of kernels have in common."""

import re
from collections.abc import Sequence
from itertools import takewhile

from rich.cells import cell_len

from gputop.model.kernel_rates import KernelRate
from gputop.model.report import KernelTotal
from gputop_tui.drawing.text import elide_middle, fit_width

KernelRow = KernelTotal | KernelRate

_MIN_SUFFIX_WIDTH = 30


def _distinct_suffix(name: str, alike: list[str]) -> str:
    """A name from the word where it parts from the others."""
    words = [re.findall(r"[^\W_]+|.", other) for other in alike]
    same = takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))
    return "…" + name[sum(len(column[0]) for column in same) :]


def format_kernel_name(total: KernelRow, totals: Sequence[KernelRow], room: int) -> tuple[str, str]:
    """A name and a remark that, in the room there is, tell a kernel from its look-alikes."""
    shown = elide_middle(total.name, room)
    alike = [other for other in totals if elide_middle(other.name, room) == shown]
    if len({other.name for other in alike}) > 1:
        difference = _distinct_suffix(total.name, [other.name for other in alike])
        return fit_width(total.name[: room // 4] + difference, room).rstrip(), ""
    spare = room - cell_len(shown) - 2
    if len(alike) > 1 and spare > _MIN_SUFFIX_WIDTH:
        return shown, "  " + fit_width(
            _distinct_suffix(total.raw_name, [o.raw_name for o in alike]), spare
        )
    return shown, ""


def share_bar_width(width: int) -> int:
    return 0 if width < 70 else 6 if width < 110 else 20
