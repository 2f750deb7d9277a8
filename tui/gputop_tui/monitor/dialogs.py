"""The monitor's help, and its menu of signals."""

from collections.abc import Sequence

from gputop.base.units import format_pids
from gputop.errors.warnings import ATTACHED_COST_NOTE
from gputop.model.snapshot import Process
from gputop.present.monitor.columns import (
    ALL_GPU_COLUMNS,
    ALL_PROCESS_COLUMNS,
    KINETO_MARK,
    SHORT_ATTACHED_MARK,
    command_or_note,
)
from gputop.service.protocol import SIGNALS
from gputop_tui.keyboard import bindings
from gputop_tui.keyboard.keymap import Keymap
from gputop_tui.profile.tabs import Tab
from gputop_tui.profile.tabs.column_help import describe_columns
from gputop_tui.widgets.dialog import LongDialog, help_sections
from gputop_tui.widgets.menu import Menu
from gputop_tui.widgets.pane import Fields

_MAX_LISTED_PROCESSES = 6
_FIRST_KEYS = (
    ("c", "why is the chosen job slow, and at which line?"),
    ("w", "is it hung, and on which rank?"),
    ("←", "what happened earlier?"),
    ("Enter", "all the figures of a GPU or a job"),
    ("↓", "the columns, and then every key, are below"),
)


def _describe_monitor_columns() -> dict[str, Fields]:
    return {
        "GPU columns (a dash is unknown)": [(c.title, c.description) for c in ALL_GPU_COLUMNS[1:]],
        "Process columns": [
            *((column.title, column.description) for column in ALL_PROCESS_COLUMNS[2:-1]),
            (SHORT_ATTACHED_MARK, f"A capture left NVIDIA's tracer in it. {ATTACHED_COST_NOTE}"),
            (KINETO_MARK, "It is set up to be traced by PyTorch's own profiler."),
        ],
    }


def make_help(keymap: Keymap, tab: Tab | None, is_recorded: bool) -> LongDialog:
    """Make the help. It begins with what is on screen: the monitor, or else a capture's `tab`."""
    keys = help_sections(bindings.HELP_SECTIONS, keymap)
    if tab:
        sections = describe_columns(tab) | {"Timeline": keys["Timeline"]} | keys
        sections |= _describe_monitor_columns()
    else:
        first_keys = [(keymap.label(key), text) for key, text in _FIRST_KEYS]
        sections = {"Start here": first_keys} | _describe_monitor_columns() | keys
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
