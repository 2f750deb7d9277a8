"""What stands in for the timeline, and for the whole monitor when there is no GPU."""

import time

from gputop.base.units import format_pids
from gputop.errors.failure import Failure
from gputop.model.capture import (
    DEFAULT_WINDOW_NS,
    KINETO_EXIT_RISK,
    CaptureStage,
    Recipe,
    format_capture_length,
)
from gputop.model.counters import Counting
from gputop_tui.drawing.text import (
    ACCENT,
    BOLD,
    DIM,
    GOOD,
    TextLine,
    failure_lines,
    title_rule,
    wrap_paragraph,
)
from gputop_tui.keymap import get_keymap
from gputop_tui.widgets.pane import Pane

_NO_GPU_CODES = ("no_driver", "no_gpu", "driver_mismatch", "driver_error")
STAGE_LABELS = {
    CaptureStage.ATTACHING: "Attaching",
    CaptureStage.PREPARING: "Starting CUPTI",
    CaptureStage.DRAINING: "Waiting for a pause in the job's GPU work",
    CaptureStage.POLLING: "Waiting for the job's poll",
    CaptureStage.QUEUED: "Waiting for an earlier trace to end",
    CaptureStage.HELD: "Waiting for the job's own profiler to end",
    CaptureStage.WARMING: "Warming up",
    CaptureStage.RECORDING: "Recording",
    CaptureStage.FLUSHING: "Waiting for the last kernels",
    CaptureStage.WRITING: "The job is writing its trace",
    CaptureStage.COUNTING: "Reading counters",
}
_STAGE_NOTES = {
    CaptureStage.POLLING: "PyTorch asks for requests every 5 s, or every second under gputop run --kineto.",
    CaptureStage.HELD: "It is inside torch.profiler.profile, and takes no request meanwhile.",
    CaptureStage.WARMING: KINETO_EXIT_RISK,
}


class CaptureStatusPane(Pane):
    """An invitation, a capture's progress, or why it failed."""

    def __init__(self, readonly: bool) -> None:
        super().__init__()
        self._readonly = readonly
        self.pid: int | None = None
        self.pids: list[int] = []  # with those that are captured beside it
        self.window_ns, self.recipe = DEFAULT_WINDOW_NS, Recipe()
        self.counting: Counting | None = None
        self.stage: CaptureStage | None = None
        self.failure: Failure | None = None
        self._stage_began = 0.0

    def on_mount(self) -> None:
        self._ticker = self.set_interval(0.08, self.redraw, pause=True)

    def show(
        self, pid: int | None, stage: CaptureStage | None = None, failure: Failure | None = None
    ) -> None:
        self.pid, self.stage, self.failure = pid, stage, failure
        self._stage_began = time.monotonic()
        if stage:
            self._ticker.resume()
        else:
            self._ticker.pause()
        self.redraw()

    def draw(self, width: int, height: int) -> list[TextLine]:
        lines = [title_rule("Timeline", [format_pids(self.pids)] if self.pid else [], width, False)]
        lines += [TextLine()] * (height > 4)
        if self.failure:
            return lines + failure_lines(self.failure, width)
        if self.stage:
            elapsed = (time.monotonic() - self._stage_began) * 1e9 / self.window_ns
            elapsed = 0.5 if self.recipe.iterations else elapsed
            done = {
                CaptureStage.RECORDING: elapsed,
                CaptureStage.FLUSHING: 1.0,
                CaptureStage.WRITING: 1.0,
            }.get(self.stage, 0.0)
            aside = _STAGE_NOTES.get(self.stage)
            if self.stage == CaptureStage.COUNTING and self.counting:
                done = (time.monotonic() - self._stage_began) / (self.counting.hold_s + 1)
                aside = self.counting.warning
            line = TextLine("   ").add_bar(done, min(30, width // 3), GOOD)
            length = f" for {format_capture_length(self.window_ns, self.recipe)}" * (
                self.stage == CaptureStage.RECORDING
            )
            lines.append(line.add(f"  {STAGE_LABELS.get(self.stage, self.stage)}{length}…", BOLD))
            return (
                [*lines, *[TextLine()] * (height > 5), *wrap_paragraph(aside, width, DIM)]
                if aside
                else lines
            )
        if self._readonly:
            return lines + wrap_paragraph("Captures are off (--readonly).", width, DIM)
        label = get_keymap(self).label
        if width < 76:
            short = TextLine("   Press ").add(label("c"), ACCENT)
            return [*lines, short.add(" on a job for its kernels.")]
        invitation = TextLine("   Choose a process and press ").add(label("c"), ACCENT)
        invitation.add(" to see its kernels, or ").add(label("l"), ACCENT)
        return [*lines, invitation.add(" to watch them live.")]


class ErrorPanel(Pane):
    """Why there is nothing to show."""

    failure: Failure | None = None
    local = True  # whether it is of this host

    @property
    def offers_demo(self) -> bool:
        return bool(self.local and self.failure and self.failure.code in _NO_GPU_CODES)

    def draw(self, width: int, height: int) -> list[TextLine]:
        if self.failure is None:
            return []
        offer = (
            TextLine("   Press ")
            .add("d", ACCENT)
            .add(" to try gputop on a recording of real jobs.")
        )
        return [
            TextLine(),
            *failure_lines(self.failure, width),
            TextLine(),
            *[offer] * self.offers_demo,
        ]
