"""Measures the time to draw a frame while panning and zooming. Needs no GPU.

    python -m benchmarks.frames

A frame is all that follows a key: the move, both panes' lines, and Textual's composing of the
whole screen into escape codes. No other terminal timeline exists to be the peer, so the ratio is
to the same walk over a hundredth of the kernels. The walk is made three times; the slowest view
is by its median time, which a busy machine moves less than it does the worst frame.
"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gputop.formats.chrome.writer import save_trace
from gputop.model.capture import CaptureInfo
from gputop.model.trace import COLUMNS, Trace, pack_chunk
from gputop_tui.app import GputopApp
from gputop_tui.profile.timeline.pane import TimelinePane
from gputop_tui.profile.viewer import ViewerScreen
from gputop_tui.settings import Settings

SIZES = (120, 40), (200, 60)
KERNELS, STREAMS, NAMES = 1_000_000, 4, 200
LEVELS = 16  # of zoom, from the whole trace down to a dozen kernels
WALKS = 3


def make_trace(count: int) -> Trace:
    random = np.random.default_rng(0)
    columns: dict[str, Any] = {
        key: np.zeros(count if width == 1 else (count, width), kind)
        for key, (kind, width) in COLUMNS.items()
    }
    lengths = random.lognormal(9, 1.2, count).astype(np.int64) + 500
    columns["end"] = np.cumsum(lengths + random.exponential(3000, count).astype(np.int64))
    columns["start"] = columns["end"] - lengths
    columns["name"] = random.integers(NAMES, size=count)
    columns["stream"] = random.integers(STREAMS, size=count)
    names = [f"void model::kernel_{number}<float>(float*)" for number in range(NAMES)]
    info = CaptureInfo(pid=1, start_ns=0, end_ns=int(columns["end"][-1]))
    return Trace.from_chunks(info, [pack_chunk(names, columns)])


async def time_frames_ms(path: Path, size: tuple[int, int]) -> list[float]:
    app = GputopApp(Settings(files=(path,)))
    async with app.run_test(size=size) as pilot:
        while not isinstance(screen := app.screen, ViewerScreen) or not screen.traces.panes:
            await asyncio.sleep(0.1)
        await pilot.press("2", "1", "0")
        timeline = screen.query_one(TimelinePane)
        zoom: Callable[[int], None] = timeline.action_zoom
        moves = [(zoom, 1), (timeline.action_pan, 1), (timeline.action_pan, -1)]
        times = []
        for move, direction in (moves * LEVELS + [(zoom, -1)] * LEVELS) * WALKS:
            began = time.perf_counter()
            move(direction)
            screen.traces.redraw()
            screen._compositor.render_full_update().render_segments(app.console)
            times.append((time.perf_counter() - began) * 1000)
            await pilot.pause()
    return times


def main() -> None:
    print("| screen | median, ms | slowest view | worst frame | median / that of 10,000 kernels |")
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.json"), Path(folder, "large.json")
        save_trace(make_trace(KERNELS // 100), small)
        save_trace(make_trace(KERNELS), large)
        for size in SIZES:
            few, many = (asyncio.run(time_frames_ms(path, size)) for path in (small, large))
            median, views = statistics.median(many), np.median(np.reshape(many, (WALKS, -1)), 0)
            print(
                f"| {size[0]}x{size[1]} | {median:.1f} | {views.max():.1f} | "
                f"{max(many):.1f} | {median / statistics.median(few):.2f} |"
            )


if __name__ == "__main__":
    main()
