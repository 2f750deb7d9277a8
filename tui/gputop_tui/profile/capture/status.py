"""The timeline's stand-in: a capture's progress, why it failed, or else how to take one."""

import time
from typing import NamedTuple

from gputop.base.units import SECOND, format_pids
from gputop.errors.failure import Failure
from gputop.errors.warnings import KINETO_EXIT_RISK
from gputop.model.capture import MAX_STEPS_WINDOW_NS, CaptureStage
from gputop.model.counters import Counting
from gputop.model.snapshot import Process
from gputop.present.capture_text import EXTENDING_TEXT, format_capture_length, hold_warning
from gputop_tui.drawing.styles import ACCENT, BOLD, DIM, GOOD
from gputop_tui.drawing.text import TextLine, failure_lines, title_rule, wrap_paragraph
from gputop_tui.settings import Settings
from gputop_tui.widgets.pane import Pane, get_keymap

# In the order in which a capture goes through them.
STAGE_LABELS = {
    CaptureStage.ATTACHING: "Attaching",
    CaptureStage.PREPARING: "Starting the tracer",
    CaptureStage.DRAINING: "Waiting for a pause in the job's GPU work",
    CaptureStage.POLLING: "Waiting for the job's poll",
    CaptureStage.QUEUED: "Waiting for an earlier trace to end",
    CaptureStage.HELD: "Waiting for the job's own profiler to end",
    CaptureStage.WARMING: "Warming up",
    CaptureStage.RECORDING: "Recording",
    CaptureStage.EXTENDING: EXTENDING_TEXT.capitalize(),
    CaptureStage.FLUSHING: "Waiting for the last kernels",
    CaptureStage.WRITING: "The job is writing its trace",
    CaptureStage.COUNTING: "Reading counters",
}
_STAGE_NOTES = {
    CaptureStage.POLLING: (
        "PyTorch asks for requests every 5 s, or every second under gputop run --kineto."
    ),
    CaptureStage.HELD: "It is inside torch.profiler.profile, and takes no request meanwhile.",
    CaptureStage.WARMING: KINETO_EXIT_RISK,
}


class CaptureParams(NamedTuple):
    processes: list[Process]
    window_ns: int
    counting: Counting | None = None
    whole_steps: bool = False  # the window then extends until it holds about three


class CaptureStatusPane(Pane):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self.params: CaptureParams | None = None  # of the latest capture
        self.pids: list[int] = []  # whose progress or failure is shown
        self.stage: CaptureStage | None = None
        self._failure: Failure | None = None
        self._stage_began = 0.0

    def on_mount(self) -> None:
        self._progress_timer = self.set_interval(0.08, self.redraw, pause=True)

    def show(
        self, pids: list[int], stage: CaptureStage | None = None, failure: Failure | None = None
    ) -> None:
        self.pids = pids
        self.stage = stage
        self._failure = failure
        self._stage_began = time.monotonic()
        if stage:
            self._progress_timer.resume()
        else:
            self._progress_timer.pause()
        self.redraw()

    def _draw_progress(
        self, stage: CaptureStage, params: CaptureParams, width: int, height: int
    ) -> list[TextLine]:
        elapsed_s = time.monotonic() - self._stage_began
        label = STAGE_LABELS[stage]
        note = _STAGE_NOTES.get(stage)
        done = 1.0 if stage in (CaptureStage.FLUSHING, CaptureStage.WRITING) else 0.0
        if stage == CaptureStage.RECORDING:
            recipe = self._settings.recipe
            done = 0.5 if recipe.iterations else elapsed_s * SECOND / params.window_ns
            label += f" for {format_capture_length(params.window_ns, recipe)}"
        elif stage == CaptureStage.EXTENDING:
            done = (params.window_ns + elapsed_s * SECOND) / MAX_STEPS_WINDOW_NS
        elif stage == CaptureStage.COUNTING and params.counting:
            done = elapsed_s / (params.counting.hold_s + 1)
            note = hold_warning(params.counting)
        bar = TextLine("   ").add_bar(done, min(30, width // 3), GOOD).add(f"  {label}…", BOLD)
        gap = [TextLine()] if height > 5 else []
        return [bar, *gap, *wrap_paragraph(note or "", width, DIM)]

    def _draw_invitation(self, width: int) -> list[TextLine]:
        if self._settings.readonly:
            return wrap_paragraph("Captures are off (--readonly).", width, DIM)
        label = get_keymap(self).label
        if width < 76:
            return [
                TextLine("   Press ").add(label("c"), ACCENT).add(" to learn why a job is slow.")
            ]
        line = TextLine("   Choose a job. Press ").add(label("c"), ACCENT)
        line.add(" to learn why it is slow, or ").add(label("w"), ACCENT)
        return [line.add(" whether it is hung.")]

    def draw(self, width: int, height: int) -> list[TextLine]:
        notes = [format_pids(self.pids)] if self.pids else []
        lines = [title_rule("Timeline", notes, width, focused=False)]
        if height > 4:
            lines.append(TextLine())
        if self._failure:
            return lines + failure_lines(self._failure, width)
        if self.stage and self.params:
            return lines + self._draw_progress(self.stage, self.params, width, height)
        return lines + self._draw_invitation(width)
