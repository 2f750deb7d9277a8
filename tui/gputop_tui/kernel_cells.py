"""What the tables of kernels have in common."""

import re
from collections.abc import Sequence
from itertools import takewhile

from rich.cells import cell_len

from gputop.model.kernel_rates import KernelRate
from gputop.model.report import KernelTotal
from gputop_tui.drawing import fit, shorten

Kernel = KernelTotal | KernelRate

_NARROWEST_EXTRA = 30


def _difference(name: str, alike: list[str]) -> str:
    """A name from the word where it parts from the others."""
    words = [re.findall(r"[^\W_]+|.", other) for other in alike]
    same = takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))
    return "…" + name[sum(len(column[0]) for column in same) :]


def name_cell(total: Kernel, totals: Sequence[Kernel], room: int) -> tuple[str, str]:
    """A name and a remark that, in the room there is, tell a kernel from its look-alikes."""
    shown = shorten(total.name, room)
    alike = [other for other in totals if shorten(other.name, room) == shown]
    if len({other.name for other in alike}) > 1:
        difference = _difference(total.name, [other.name for other in alike])
        return fit(total.name[: room // 4] + difference, room).rstrip(), ""
    spare = room - cell_len(shown) - 2
    if len(alike) > 1 and spare > _NARROWEST_EXTRA:
        return shown, "  " + fit(_difference(total.raw_name, [o.raw_name for o in alike]), spare)
    return shown, ""


def bar_width(width: int) -> int:
    return 0 if width < 70 else 6 if width < 110 else 20
