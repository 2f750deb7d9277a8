"""What is asked before a job is touched, with the risks and the costs."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from gputop.base.units import pid_list
from gputop.model.capture import (
    DURING_COST,
    EXIT_RISK,
    KINETO_COST,
    LASTING_COST,
    MAY_STAY,
    PROFILER_RISK,
    STOP_RISK,
)
from gputop.model.counters import Counting
from gputop.model.snapshot import Process
from gputop.present.monitor.columns import command_or_note
from gputop_tui.drawing import fit
from gputop_tui.routes import traces_itself
from gputop_tui.screens.dialog import Dialog

_CHECK = "It is left alone if a kernel may be waiting for it, or another profiler is at work."


def _job_and_pids(process: Process, others: Sequence[Process]) -> tuple[tuple[str, str], str]:
    job = fit(f"{command_or_note(process)}  ({process.user})", 110).rstrip()
    noun = "" if len(others) > 1 else "processes " if others else "process "
    pids = pid_list([process.pid, *(other.pid for other in others)])
    return ("Job", job + f", and {len(others)} more" * bool(others)), noun + pids


class Question(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,enter", "dismiss(True)"),
        Binding("n", "dismiss(False)"),
    ]

    def name_host(self, host: str) -> None:
        self._sections[""].insert(0, ("Host", host))


class KinetoQuestion(Question):
    FOOTER = "y/enter trace   n/esc cancel"

    def __init__(self, process: Process, others: Sequence[Process] = ()) -> None:
        job, pids = _job_and_pids(process, others)
        safe = all(map(traces_itself, (process, *others)))
        first, *more = (EXIT_RISK,) if safe else (STOP_RISK, PROFILER_RISK, EXIT_RISK)
        rows = [
            job,
            ("Risk", first),
            *(("", risk) for risk in more),
            ("How", "PyTorch traces itself, operators too. Nothing attaches."),
            ("During", "It runs slower. Once begun, the trace cannot be cancelled."),
            ("After", KINETO_COST),
        ]
        super().__init__(f"Trace {pids} through PyTorch?", {"": rows}, recording=False)


class AttachQuestion(Question):
    FOOTER = "y/enter attach   n/esc cancel"

    def __init__(
        self, process: Process, others: Sequence[Process] = (), live: bool = False
    ) -> None:
        job, pids = _job_and_pids(process, others)
        rows = [
            job,
            ("How", "gputop loads a small library into it, as a debugger would. It keeps running."),
            ("Safety", _CHECK),
            ("During", "For a fifth of every second, until you stop it. " * live + DURING_COST),
            ("After", MAY_STAY),
        ]
        super().__init__(f"Attach to {pids}?", {"": rows}, recording=False)


class CountersQuestion(Question):
    """Once it closes with True, `counting` is what was agreed to."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "agree('flops')"),
        Binding("a", "agree('flops', 'occupancy', 'cache')"),
    ]
    FOOTER = "y/enter measure   f or a with more   n/esc cancel"

    def __init__(self, process: Process, others: Sequence[Process] = ()) -> None:
        job, pids = _job_and_pids(process, others)
        self.counting = Counting()
        rows = [
            job,
            ("Hold", f"{self.counting.warning} No kernel is run twice."),
            ("After", LASTING_COST),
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
