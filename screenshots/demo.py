"""Records the screens that the demo can show, which needs no GPU: python -m screenshots.demo"""

import shlex
import time
from pathlib import Path
from typing import NamedTuple

from screenshots.keeping import keep
from tests.fakes.machine import GPUTOP
from tests.gpu.rig import Tmux

SCREENS = Path(__file__).parent / "screens"
_CAPTURE_LLAMA = "Down Down c"


class Shot(NamedTuple):
    size: tuple[int, int]
    steps: tuple[tuple[str, str], ...] = ()  # keys, and a pattern to wait for after them


_SHOTS = {
    "monitor": Shot((140, 44)),
    "finding": Shot((110, 25), ((_CAPTURE_LLAMA, "could save"),)),
    "evidence": Shot((80, 24), (("c", "could save"),)),
    "wide": Shot((200, 60), (("c", "could save"), ("Enter", "━ Timeline"))),
    "lines": Shot((120, 31), ((_CAPTURE_LLAMA, "could save"), ("8 Down", "marked"))),
    "flame": Shot((120, 31), ((_CAPTURE_LLAMA, "could save"), ("9 Down Down z", "━ 2"))),
    "gpu": Shot((120, 36), (("BTab Enter - - - - -", "Occupancy"),)),
    "past": Shot((120, 36), (("N", "in the past"), ("N N", "slowed down"))),
}


def main() -> None:
    for name, ((columns, rows), steps) in _SHOTS.items():
        with Tmux(*GPUTOP, "--demo", columns=columns, rows=rows) as tmux:
            tmux.wait_for("slowing.py")
            for keys, pattern in steps:
                tmux.press(*keys.split())
                tmux.wait_for(pattern)
                time.sleep(1)
            keep(tmux, SCREENS, name)
    # The last lines name files in the package's folder.
    command = f"{shlex.join(GPUTOP)} history --demo | head -n -2; sleep 60"
    with Tmux("COLUMNS=100", "sh", "-c", command, columns=100, rows=30) as tmux:
        tmux.wait_for("To see the monitor")
        keep(tmux, SCREENS, "history")


if __name__ == "__main__":
    main()
