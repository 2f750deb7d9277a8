"""The tabs under the timeline. Only this module loads without numpy."""

from dataclasses import dataclass
from enum import IntEnum

from textual.message import Message


class Tab(IntEnum):
    """What a digit key goes to."""

    TIMELINE = 1
    KERNELS = 2
    GRAPHS = 3
    FINDINGS = 4
    COUNTERS = 5
    TIME = 6
    OPERATORS = 7
    LINES = 8
    FLAME = 9


@dataclass
class TabRequested(Message):
    """Asks the screen to go to a tab, as its digit key does."""

    tab: Tab
