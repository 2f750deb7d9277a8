"""What `?` shows on the monitor and the viewer."""

from collections.abc import Mapping, Sequence

from gputop.model.capture import (
    ATTACHED_COST_NOTE,
)
from gputop.present.monitor.columns import ALL_GPU_COLUMNS, ALL_PROCESS_COLUMNS
from gputop_tui import keys
from gputop_tui.keymap import Keymap
from gputop_tui.widgets.dialog import Dialog, DialogSections


def key_help_sections(
    sections: Mapping[str, Sequence[keys.KeyBinding]], keymap: Keymap | None
) -> DialogSections:
    label = (keymap or Keymap({})).label
    return {head: [(label(k.label), k.meaning) for k in part] for head, part in sections.items()}


class HelpDialog(Dialog):
    FOOTER = "↑↓ scroll   esc close"

    def __init__(self, recording: bool, timeline_first: bool, keymap: Keymap | None = None) -> None:
        sections = key_help_sections(keys.HELP_SECTIONS, keymap)
        if timeline_first:
            sections = {"Timeline": sections["Timeline"]} | sections
        sections["GPU columns (a dash is unknown)"] = [
            (c.title, c.meaning) for c in ALL_GPU_COLUMNS[1:]
        ]
        sections["Process columns"] = [(c.title, c.meaning) for c in ALL_PROCESS_COLUMNS[2:-1]]
        sections["Process columns"].append(("CUPTI on", f"gputop's tracer. {ATTACHED_COST_NOTE}"))
        sections["Process columns"].append(("Kineto", "From PyTorch 2.14, it traces itself."))
        super().__init__("Help", sections, recording)


class ViewerHelpDialog(Dialog):
    FOOTER = HelpDialog.FOOTER

    def __init__(self, keymap: Keymap | None = None) -> None:
        sections = {"Timeline": keys.TIMELINE_KEYS, "Everywhere": keys.VIEWER_KEYS}
        super().__init__(
            "Help",
            key_help_sections(sections | {"Tabs": keys.LIST_KEYS + keys.KERNEL_KEYS}, keymap),
            False,
        )
