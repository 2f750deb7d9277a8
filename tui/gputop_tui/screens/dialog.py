"""Boxes over the monitor: help, details, and the question before an attach."""

from collections.abc import Iterable
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from gputop.model.capture import DEFAULT_WINDOW_NS, LASTING_COST
from gputop.model.columns import GPU_COLUMNS, PROCESS_COLUMNS, command_or_note
from gputop.model.snapshot import Process
from gputop.model.units import duration
from gputop_tui import keys
from gputop_tui.drawing import ACCENT, BOLD, fit, shorten, to_ascii

Sections = dict[str, list[tuple[str, str]]]

_WIDTH = 76  # as in the stylesheet


class Dialog(ModalScreen[bool]):
    """Sections of labelled text. It closes with False unless a subclass says yes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,enter,question_mark", "dismiss(False)"),
        Binding("q", "app.quit"),
        Binding("j", "scroll(1)"),
        Binding("k", "scroll(-1)"),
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

    def action_scroll(self, rows: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=rows, animate=False)


class Help(Dialog):
    FOOTER = "↑↓ scroll   esc close"

    def __init__(self, recording: bool, timeline_first: bool) -> None:
        sections = {
            heading: [(key.label, key.meaning) for key in section]
            for heading, section in keys.SECTIONS.items()
        }
        if timeline_first:
            sections = {"Timeline": sections["Timeline"]} | sections
        sections["GPU columns (a dash is unknown)"] = [
            (c.title, c.meaning) for c in GPU_COLUMNS[1:]
        ]
        sections["Process columns"] = [(c.title, c.meaning) for c in PROCESS_COLUMNS[3:7]]
        super().__init__("Help", sections, recording)


class AttachQuestion(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,enter", "dismiss(True)"),
        Binding("n", "dismiss(False)"),
    ]
    FOOTER = "y/enter capture   n/esc cancel"

    def __init__(self, process: Process) -> None:
        window = duration(DEFAULT_WINDOW_NS)
        rows = [
            ("Job", fit(f"{command_or_note(process)}  ({process.user})", 110).rstrip()),
            ("How", "gputop loads a small library into it, as a debugger would. It keeps running."),
            (
                "During",
                f"For {window}, training slows by about 2% and graph decoding by about 20%. "
                "A job of microsecond kernels can take 2.5 times as long.",
            ),
            ("After", LASTING_COST),
            ("Avoid", "Starting the job's own profiler during the capture: it may stay blind."),
        ]
        super().__init__(f"Attach to process {process.pid}?", {"": rows}, recording=False)
