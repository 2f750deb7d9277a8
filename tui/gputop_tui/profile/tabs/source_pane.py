"""What the Lines and Flame tabs share: a cursor that marks its kernels in the timeline."""

from gputop.analysis.source.origins import Origin
from gputop_tui.profile.timeline.pane import TimelinePane
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import Pane

_HOW_TO_GET_STACKS = (
    "gputop records stacks when it captures a running job: press c on it in the monitor, or run "
    "gputop capture. torch.profiler records them with with_stack=True."
)


def explain_no_stacks(view: TraceView) -> str:
    """Say why there is no GPU time by source, and how to get it."""
    if not view.range_report.gpu_time_us:
        return "No GPU work ran here."
    if view.time_range and view.report.lines:
        return "No work in this range has a stack. Esc releases the range."
    reasons = dict.fromkeys(note for trace in view.traces for note in trace.info.notes)
    if view.is_agent_capture and reasons:  # capturing again would give the same
        return "\n".join(("This capture has no stacks.", *reasons))
    return "\n".join(("This trace has no stacks.", *reasons, _HOW_TO_GET_STACKS))


class SourcePane(Pane):
    view: TraceView

    def chosen_work(self) -> tuple[str, list[Origin]]:
        """Return a label for what the cursor is on, and its origins, the costliest first."""
        raise NotImplementedError

    def mark(self) -> None:
        self.view.mark(*self.chosen_work())
        self.post_message(TimelinePane.Moved())

    def action_step(self, direction: int) -> None:
        if not self.view.marks:
            self.mark()
        else:
            self.view.step(direction)
            self.post_message(TimelinePane.Moved())
