"""The monitor's help, and its menu of signals."""

from collections.abc import Sequence

from gputop.base.units import format_pids
from gputop.errors.warnings import ATTACHED_COST_NOTE
from gputop.model.snapshot import Process
from gputop.present.monitor.columns import ALL_GPU_COLUMNS, ALL_PROCESS_COLUMNS, command_or_note
from gputop.service.protocol import SIGNALS
from gputop_tui.keyboard import bindings
from gputop_tui.keyboard.keymap import Keymap
from gputop_tui.widgets.dialog import LongDialog, help_sections
from gputop_tui.widgets.menu import Menu

_MAX_LISTED_PROCESSES = 6


def make_help(keymap: Keymap, timeline_first: bool, is_recorded: bool) -> LongDialog:
    sections = help_sections(bindings.HELP_SECTIONS, keymap)
    if timeline_first:
        sections = {"Timeline": sections["Timeline"]} | sections
    gpu_columns = [(column.title, column.description) for column in ALL_GPU_COLUMNS[1:]]
    sections["GPU columns (a dash is unknown)"] = gpu_columns
    sections["Process columns"] = [
        *((column.title, column.description) for column in ALL_PROCESS_COLUMNS[2:-1]),
        ("CUPTI on", f"gputop's tracer. {ATTACHED_COST_NOTE}"),
        ("Kineto", "From PyTorch 2.14, it traces itself."),
    ]
    return LongDialog("Help", sections, is_recorded)


class SignalMenu(Menu):
    ACCEPT_KEY = "y"  # Enter is too easily pressed by habit
    FOOTER = "↑↓ choose  y send  esc cancel"

    def __init__(self, processes: Sequence[Process], uses_gpu: bool, host: str | None) -> None:
        listed = processes[:_MAX_LISTED_PROCESSES]
        intro = [f"{p.pid}  {p.user}  {command_or_note(p)}" for p in listed]
        if more := len(processes) - len(listed):
            intro.append(f"and {more} more")
        if not uses_gpu:
            intro.append("It uses no GPU itself. Ending it may end all that runs under it.")
        pids = format_pids([process.pid for process in processes])
        where = f" on {host}" if host else ""
        super().__init__(f"Send a signal to {pids}{where}?", SIGNALS, [*intro, ""])
