"""A capture's dialogs: the questions before it, with its risks and costs, and a stuck job."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from gputop.base.units import format_pids
from gputop.errors import warnings
from gputop.errors.failure import Failure
from gputop.model.counters import Counting
from gputop.model.snapshot import Process
from gputop.present.capture_text import hold_warning
from gputop.present.monitor.columns import command_or_note
from gputop_tui.drawing.text import fit_width
from gputop_tui.profile.capture.route import supports_kineto
from gputop_tui.widgets.dialog import Dialog, LongDialog, failure_fields
from gputop_tui.widgets.pane import Fields


def _name_targets(processes: Sequence[Process]) -> str:
    noun = {1: "process ", 2: "processes "}.get(len(processes), "")  # more are only counted
    return noun + format_pids([process.pid for process in processes])


class ConfirmDialog(Dialog):
    """Asks whether to trace some processes. Its result is True for yes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,enter", "dismiss(True)"),
        Binding("n", "dismiss(False)"),
    ]

    def __init__(self, title: str, processes: Sequence[Process], fields: Fields) -> None:
        first, *others = processes
        job = fit_width(f"{command_or_note(first)}  ({first.user})", 110).rstrip()
        job += f", and {len(others)} more" if others else ""
        super().__init__(title, {"": [("Job", job), *fields]})

    def set_host(self, host: str) -> None:
        self._sections[""].insert(0, ("Host", host))


class KinetoDialog(ConfirmDialog):
    FOOTER = "y/enter trace   n/esc cancel"

    def __init__(self, processes: Sequence[Process]) -> None:
        risks = [warnings.KINETO_EXIT_RISK]
        if not all(map(supports_kineto, processes)):
            risks = [warnings.KINETO_STOP_RISK, warnings.KINETO_PROFILER_RISK, *risks]
        fields = [
            *(("" if number else "Risk", risk) for number, risk in enumerate(risks)),
            ("How", "PyTorch traces itself, operators too. Nothing attaches."),
            ("During", "It runs slower. Once begun, the trace cannot be cancelled."),
            ("After", warnings.KINETO_COST_NOTE),
        ]
        super().__init__(f"Trace {_name_targets(processes)} through PyTorch?", processes, fields)


class AttachDialog(ConfirmDialog):
    """Asks before the agent is loaded, for a capture or for live kernels."""

    FOOTER = "y/enter attach   n/esc cancel"

    def __init__(self, processes: Sequence[Process], live: bool) -> None:
        length = "a fifth of every second, until you stop it" if live else "about three steps"
        stays = all(process.cupti_attached for process in processes)
        fields = [
            ("What", f"gputop records {length}. The job keeps running."),
            ("During", warnings.CAPTURE_COST_NOTE),
            ("After", warnings.LASTING_COST_NOTE if stays else warnings.MAY_STAY_ATTACHED_NOTE),
        ]
        super().__init__(f"Attach to {_name_targets(processes)}?", processes, fields)


class CountersDialog(ConfirmDialog):
    """Asks which counters to read. Once its result is True, `counting` holds the answer."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "confirm('flops')"),
        Binding("a", "confirm('flops', 'occupancy', 'cache')"),
    ]
    FOOTER = "y/enter measure   f or a with more   n/esc cancel"

    def __init__(self, processes: Sequence[Process]) -> None:
        self.counting = Counting()
        title = f"Capture {_name_targets(processes)}, then read counters?"
        hold = f"{hold_warning(self.counting)} No kernel is run twice."
        super().__init__(title, processes, [("Hold", hold), ("After", warnings.LASTING_COST_NOTE)])
        self._sections["Measure"] = [
            ("y", "DRAM traffic, tensor FLOPs, and what bounds the top kernels"),
            ("f", "and all other FLOPs, by running instrumented launches"),
            ("a", "and occupancy and cache hit rates too, for fewer kernels"),
        ]

    def action_confirm(self, *presets: str) -> None:
        self.counting = Counting(presets)
        self.dismiss(True)


def make_stuck_job_dialog(failure: Failure) -> Dialog:
    """Make a dialog with the stacks and threads of a job that finished no kernel."""
    sections = {"": failure_fields(failure)}
    for process in failure.processes:
        stack = "\n".join((*process.python_stack, process.note or "")).strip()
        threads = "\n".join(group.line() for group in process.threads)
        heading = fit_width(f"{process.pid}  {process.command}", 68)
        sections[heading] = [each for each in (("Python", stack), ("Threads", threads)) if each[1]]
    return LongDialog("No kernel finished", sections)
