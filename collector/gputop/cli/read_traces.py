"""Reads trace files for a command, with a progress bar if someone is watching."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from gputop.formats.read import read
from gputop.model.trace import Trace

_PROGRESS_DELAY_S = 0.5
_BAR_WIDTH = 30


def read_with_progress(paths: Sequence[Path]) -> list[Trace]:
    if not os.isatty(2):
        return read(paths)
    began, shown = time.monotonic(), None

    def draw(done: float) -> None:
        nonlocal shown
        if time.monotonic() - began > _PROGRESS_DELAY_S and shown != (shown := int(done * 100)):
            bar = ("#" * round(done * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
            os.write(2, f"\rReading {bar} {shown:3}%".encode())

    try:
        return read(paths, draw)
    finally:
        if shown is not None:
            os.write(2, b"\r" + b" " * (_BAR_WIDTH + 13) + b"\r")
