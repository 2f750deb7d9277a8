"""Every key, once: what it does and the help both come from here."""

from typing import NamedTuple


class KeyBinding(NamedTuple):
    label: str
    meaning: str
    actions: dict[str, str]  # Textual's key names: action


KERNELS_TAB, FINDINGS_TAB, COUNTERS_TAB, OPERATORS_TAB = 2, 4, 5, 7

GLOBAL_KEYS = (
    KeyBinding("c", "capture the chosen or marked processes for half a second", {"c": "capture"}),
    KeyBinding("C", "the same, then read hardware counters; asks first", {"C": "counters"}),
    KeyBinding("L", "capture again for longer, as when too few steps were seen", {"L": "longer"}),
    KeyBinding("l", "live kernels of the chosen process, or stop them", {"l": "live"}),
    KeyBinding("o", "list the saved captures, and open one", {"o": "open"}),
    KeyBinding("E", "the event log: Xid errors, throttling, captures", {"E": "events"}),
    KeyBinding("H", "the host's details: CPU, memory, network and disk", {"H": "host"}),
    KeyBinding("e", "the chosen process's environment", {"e": "environment"}),
    KeyBinding("K", "signal the chosen or marked processes; asks first", {"K": "signal"}),
    KeyBinding(
        "s S", "sort the processes by a column; reverse them", {"s": "sort", "S": "reverse"}
    ),
    KeyBinding("t", "the processes as a tree under their parents, or not", {"t": "tree"}),
    KeyBinding(
        "Tab Shift-Tab", "next and previous pane", {"tab": "pane(1)", "shift+tab": "pane(-1)"}
    ),
    KeyBinding("z", "enlarge this pane, or restore it", {"z": "enlarge"}),
    KeyBinding("/", "filter processes; in a capture, search kernels", {"slash": "search"}),
    KeyBinding("Space", "pause the figures, or resume", {"space": "pause"}),
    KeyBinding("Esc", "back; cancel a capture; clear a filter, range or marks", {"escape": "back"}),
    KeyBinding("d", "with no GPU, play the demo", {"d": "demo"}),
    KeyBinding("?", "this help", {"question_mark": "help"}),
    KeyBinding("q Ctrl-C", "quit", {"q": "app.quit"}),
)
SCROLL_KEYS: tuple[KeyBinding, ...] = (
    KeyBinding("↑ ↓ k j", "choose a row", {"up,k": "move(-1)", "down,j": "move(1)"}),
    KeyBinding("PgUp PgDn", "move by a page", {"pageup": "page(-1)", "pagedown": "page(1)"}),
    KeyBinding("Home End", "first and last row", {"home": "edge(-1)", "end": "edge(1)"}),
)
LIST_KEYS = (
    *SCROLL_KEYS,
    KeyBinding("Enter", "details of the row, or go to it in the timeline", {"enter": "details"}),
)
PROCESS_KEYS = (
    KeyBinding("m", "mark the process, to capture several together", {"m": "mark"}),
    KeyBinding("a", "mark all that are listed, or none", {"a": "mark_all"}),
)
DETAILS_KEYS = (
    KeyBinding(
        "+ -",
        "graph less time, or up to a day",
        {"plus,equals_sign": "zoom(1)", "minus": "zoom(-1)"},
    ),
    KeyBinding(
        "[ ]",
        "previous and next GPU or process",
        {"left_square_bracket": "other(-1)", "right_square_bracket": "other(1)"},
    ),
    KeyBinding("z", "the graph alone, or with the list", {"z": "enlarge"}),
)
ENVIRONMENT_KEYS = (
    KeyBinding("v", "in an environment, show the secrets or mask them", {"v": "reveal"}),
)
REPLAY_KEYS = (
    KeyBinding("← →", "seek by ten samples", {"left": "seek(-1)", "right": "seek(1)"}),
    KeyBinding(
        "Shift-← →",
        "seek by a tenth of the recording",
        {"shift+left": "seek(-1, True)", "shift+right": "seek(1, True)"},
    ),
    KeyBinding(
        "{ }",
        "half and twice the speed",
        {"left_curly_bracket": "speed(0.5)", "right_curly_bracket": "speed(2)"},
    ),
)
TIMELINE_KEYS = (
    KeyBinding("← →", "pan", {"left": "pan(-1)", "right": "pan(1)"}),
    KeyBinding("↑ ↓ k j", "change lane", {"up,k": "lane(-1)", "down,j": "lane(1)"}),
    KeyBinding("+ -", "zoom in and out", {"plus,equals_sign": "zoom(1)", "minus": "zoom(-1)"}),
    KeyBinding("0", "fit the whole trace", {"0": "fit"}),
    KeyBinding(
        "n N", "next and previous kernel, or search match", {"n": "step(1)", "N": "step(-1)"}
    ),
    KeyBinding("g", "go from a kernel to its launch, or back", {"g": "follow"}),
    KeyBinding("r", "limit the tabs to the stretch on screen, or undo that", {"r": "range"}),
    KeyBinding("Enter", "details of the kernel, with its full name", {"enter": "details"}),
    KeyBinding("mouse", "wheel zooms, click selects, drag limits the tabs", {}),
)
KERNEL_KEYS = (
    KeyBinding("n N", "next and previous call of this kernel", {"n": "call(1)", "N": "call(-1)"}),
)
TRACE_KEYS = (
    KeyBinding(
        "1-7",
        "timeline, kernels, graphs, findings, counters, time, operators",
        {str(number + 1): f"view({number})" for number in range(7)},
    ),
    KeyBinding(
        "[ ]",
        "earlier and later traces, if several are open",
        {"left_square_bracket": "other(-1)", "right_square_bracket": "other(1)"},
    ),
)
VIEWER_KEYS = (
    *(key for key in GLOBAL_KEYS if key.label in ("Tab Shift-Tab", "z", "?", "q Ctrl-C")),
    KeyBinding("/", "search kernels, operators and annotations", {"slash": "search"}),
    KeyBinding("Esc", "back; clear the search or the range", {"escape": "back"}),
    *TRACE_KEYS,
)
HOST_KEYS = (
    KeyBinding("Enter", "open the host's usual panes; Esc there comes back", {"enter": "open"}),
    KeyBinding("c", "open the host, and capture its first process", {"c": "open(True)"}),
    KeyBinding("s S", "sort the hosts by a column; reverse them", {"s": "sort", "S": "reverse"}),
    KeyBinding("/", "filter by host, user, job, model or status", {"slash": "search"}),
    KeyBinding("Esc", "clear the filter", {"escape": "back"}),
    KeyBinding("r", "try the hosts that are down again now", {"r": "retry"}),
)
FLEET_KEYS = (*HOST_KEYS, *(key for key in GLOBAL_KEYS if key.label in ("Space", "?", "q Ctrl-C")))

HELP_SECTIONS = {
    "Everywhere": GLOBAL_KEYS + TRACE_KEYS,
    "GPUs, processes and the tabs": LIST_KEYS + PROCESS_KEYS + KERNEL_KEYS,
    "Details": DETAILS_KEYS + ENVIRONMENT_KEYS,
    "Replay": REPLAY_KEYS,
    "Timeline": TIMELINE_KEYS,
}


def find_action(pressed: str, keys: tuple[KeyBinding, ...]) -> str | None:
    for key in keys:
        for names, action in key.actions.items():
            if pressed in names.split(","):
                return action
    return None
