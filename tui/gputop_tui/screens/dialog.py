"""Boxes over the monitor: help, details, and the question before an attach."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from gputop.model.capture import (
    ATTACHED_COST,
    DURING_COST,
    EXIT_RISK,
    LASTING_COST,
    PROFILER_RISK,
    STOP_RISK,
)
from gputop.model.columns import ALL_GPU_COLUMNS, ALL_PROCESS_COLUMNS, command_or_note
from gputop.model.counters import Counting
from gputop.model.failure import Failure
from gputop.model.host_rows import HOST_COLUMNS
from gputop.model.snapshot import Process
from gputop.model.units import pid_list
from gputop_tui import keys
from gputop_tui.drawing import ACCENT, BOLD, fit, shorten, to_ascii
from gputop_tui.keymap import Keymap, keymap_of

Sections = dict[str, list[tuple[str, str]]]

_MOVABLE = {"question_mark": "dismiss(False)", "q": "app.quit", "j": "scroll(1)", "k": "scroll(-1)"}
_ATTACH_RISK = (
    "Attaching holds the job's CUDA calls until its running kernels end. Say no if it has a "
    "persistent kernel, one that waits for the job's own next call."
)
_WIDTH = 80  # as in the stylesheet


class Dialog(ModalScreen[bool]):
    """Sections of labelled text. It closes with False unless a subclass says yes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,enter", "dismiss(False)"),
    ]
    FOOTER = "esc close"

    def __init__(self, title: str, sections: Sections, recording: bool) -> None:
        super().__init__()
        self._title = f"RECORDING: {title}" if recording else title
        self._sections = sections

    def _drawable(self, text: str) -> str:
        return to_ascii(text) if self.app.has_class("ascii") else text

    def _body(self) -> Iterable[RenderableType]:
        label_width = max(len(label) for rows in self._sections.values() for label, _ in rows)
        for number, (heading, rows) in enumerate(self._sections.items()):
            if heading:
                yield Text("\n" * bool(number) + heading, BOLD)
            table = Table.grid()
            table.add_column(style=ACCENT, width=label_width + 2)
            table.add_column(overflow="fold")
            for row in rows:
                table.add_row(*(Text(self._drawable(cell)) for cell in row))
            yield table

    def compose(self) -> ComposeResult:
        with VerticalScroll(id="box") as box:
            room = min(self.app.size.width, _WIDTH) - 6
            box.border_title, box.border_subtitle = (
                Content(self._drawable(shorten(text, room))) for text in (self._title, self.FOOTER)
            )
            yield Static(Group(*self._body()))

    async def on_key(self, event: events.Key) -> None:
        """Those that the config can move."""
        if action := _MOVABLE.get(keymap_of(self).usual(event.key)):
            event.stop()
            await self.run_action(action)

    def action_scroll(self, rows: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=rows, animate=False)


def _meanings(sections: Mapping[str, Sequence[keys.Key]], keymap: Keymap | None) -> Sections:
    label = (keymap or Keymap({})).label
    return {head: [(label(k.label), k.meaning) for k in part] for head, part in sections.items()}


class Help(Dialog):
    FOOTER = "↑↓ scroll   esc close"

    def __init__(self, recording: bool, timeline_first: bool, keymap: Keymap | None = None) -> None:
        sections = _meanings(keys.SECTIONS, keymap)
        if timeline_first:
            sections = {"Timeline": sections["Timeline"]} | sections
        sections["GPU columns (a dash is unknown)"] = [
            (c.title, c.meaning) for c in ALL_GPU_COLUMNS[1:]
        ]
        sections["Process columns"] = [(c.title, c.meaning) for c in ALL_PROCESS_COLUMNS[2:-1]]
        sections["Process columns"].append(("CUPTI on", f"gputop's tracer. {ATTACHED_COST}"))
        sections["Process columns"].append(("Kineto", "A capture goes through PyTorch itself."))
        super().__init__("Help", sections, recording)


class ViewerHelp(Dialog):
    FOOTER = Help.FOOTER

    def __init__(self, keymap: Keymap | None = None) -> None:
        sections = {"Timeline": keys.TIMELINE, "Everywhere": keys.VIEWER}
        super().__init__(
            "Help", _meanings(sections | {"Tabs": keys.LISTS + keys.KERNELS}, keymap), False
        )


class FleetHelp(Dialog):
    FOOTER = Help.FOOTER

    def __init__(self, keymap: Keymap | None = None) -> None:
        sections = _meanings({"Hosts": keys.SCROLLING + keys.FLEET}, keymap)
        sections["Columns"] = [(column.title, column.meaning) for column in HOST_COLUMNS[1:]]
        sections["Marks"] = [
            ("!", "a GPU that is unhealthy or throttled, or a host that is down"),
            ("~", "an outlier: a GPU unlike the others of its job"),
        ]
        super().__init__("Help", sections, False)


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
        rows = [
            job,
            ("Risks", STOP_RISK),
            ("", EXIT_RISK),
            ("", PROFILER_RISK),
            ("How", "PyTorch traces itself, operators too. Nothing attaches."),
            ("During", "It runs slower. Once begun, the trace cannot be cancelled."),
            (
                "After",
                "On a GPU, PyTorch keeps CUPTI attached until the job ends. That "
                "can slow a launch-bound loop by 80%.",
            ),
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
            ("Risk", _ATTACH_RISK),
            ("How", "gputop loads a small library into it, as a debugger would. It keeps running."),
            ("During", "For a fifth of every second, until you stop it. " * live + DURING_COST),
            (
                "After",
                "CUPTI, NVIDIA's tracer, is detached again where that is safe. Otherwise, as "
                f"with CUDA graphs, it stays until the job ends. {ATTACHED_COST}",
            ),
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
            ("Risk", _ATTACH_RISK),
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


class StuckJob(Dialog):
    FOOTER = "↑↓ scroll   esc close"

    def __init__(self, failure: Failure) -> None:
        sections = {"": [("Cause", failure.message), ("Fix", failure.fix)]}
        for process in failure.processes:
            stack = "\n".join((*process.python_stack, process.note or "")).strip()
            threads = "\n".join(threads.line() for threads in process.threads)
            rows = [("Python", stack), ("Threads", threads)]
            sections[fit(f"{process.pid}  {process.command}", 68)] = [r for r in rows if r[1]]
        super().__init__("No kernel finished", sections, recording=False)
