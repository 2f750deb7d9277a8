"""What is asked before a job is touched, with the risks and the costs."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from gputop.base.units import format_pids
from gputop.model.capture import (
    CAPTURE_COST_NOTE,
    KINETO_COST_NOTE,
    KINETO_EXIT_RISK,
    KINETO_PROFILER_RISK,
    KINETO_STOP_RISK,
    LASTING_COST_NOTE,
    MAY_STAY_ATTACHED_NOTE,
)
from gputop.model.counters import Counting
from gputop.model.snapshot import Process
from gputop.present.monitor.columns import command_or_note
from gputop_tui.drawing.text import fit_width
from gputop_tui.profile.capture.route import supports_kineto
from gputop_tui.widgets.dialog import Dialog

_SAFETY_NOTE = "It is left alone if a kernel may be waiting for it, or another profiler is at work."


def _describe_targets(process: Process, others: Sequence[Process]) -> tuple[tuple[str, str], str]:
    job = fit_width(f"{command_or_note(process)}  ({process.user})", 110).rstrip()
    noun = "" if len(others) > 1 else "processes " if others else "process "
    pids = format_pids([process.pid, *(other.pid for other in others)])
    return ("Job", job + f", and {len(others)} more" * bool(others)), noun + pids


class ConfirmDialog(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,enter", "dismiss(True)"),
        Binding("n", "dismiss(False)"),
    ]

    def name_host(self, host: str) -> None:
        self._sections[""].insert(0, ("Host", host))


class KinetoDialog(ConfirmDialog):
    FOOTER = "y/enter trace   n/esc cancel"

    def __init__(self, process: Process, others: Sequence[Process] = ()) -> None:
        job, pids = _describe_targets(process, others)
        safe = all(map(supports_kineto, (process, *others)))
        first, *more = (
            (KINETO_EXIT_RISK,)
            if safe
            else (KINETO_STOP_RISK, KINETO_PROFILER_RISK, KINETO_EXIT_RISK)
        )
        rows = [
            job,
            ("Risk", first),
            *(("", risk) for risk in more),
            ("How", "PyTorch traces itself, operators too. Nothing attaches."),
            ("During", "It runs slower. Once begun, the trace cannot be cancelled."),
            ("After", KINETO_COST_NOTE),
        ]
        super().__init__(f"Trace {pids} through PyTorch?", {"": rows}, recording=False)


class AttachDialog(ConfirmDialog):
    FOOTER = "y/enter attach   n/esc cancel"

    def __init__(
        self, process: Process, others: Sequence[Process] = (), live: bool = False
    ) -> None:
        job, pids = _describe_targets(process, others)
        rows = [
            job,
            ("How", "gputop loads a small library into it, as a debugger would. It keeps running."),
            ("Safety", _SAFETY_NOTE),
            (
                "During",
                "For a fifth of every second, until you stop it. " * live + CAPTURE_COST_NOTE,
            ),
            ("After", MAY_STAY_ATTACHED_NOTE),
        ]
        super().__init__(f"Attach to {pids}?", {"": rows}, recording=False)


class CountersDialog(ConfirmDialog):
    """Once it closes with True, `counting` is what was agreed to."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "agree('flops')"),
        Binding("a", "agree('flops', 'occupancy', 'cache')"),
    ]
    FOOTER = "y/enter measure   f or a with more   n/esc cancel"

    def __init__(self, process: Process, others: Sequence[Process] = ()) -> None:
        job, pids = _describe_targets(process, others)
        self.counting = Counting()
        rows = [
            job,
            ("Hold", f"{self.counting.warning} No kernel is run twice."),
            ("After", LASTING_COST_NOTE),
        ]
        choices = [
            ("y", "DRAM traffic, tensor FLOPs, and what bounds the top kernels"),
            ("f", "and all other FLOPs, by running instrumented launches"),
            ("a", "and occupancy and cache hit rates too, for fewer kernels"),
        ]
        title = f"Capture {pids}, then read counters?"
        super().__init__(title, {"": rows, "Measure": choices}, recording=False)

    def action_agree(self, *presets: str) -> None:
        self.counting = Counting(presets)
        self.dismiss(True)
