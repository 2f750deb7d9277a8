"""Every key, once: what it does and the help both come from here."""

from typing import NamedTuple


class Key(NamedTuple):
    label: str
    meaning: str
    actions: dict[str, str]  # Textual's key names: action


KERNELS_TAB, FINDINGS_TAB, COUNTERS_TAB, OPERATORS_TAB = 2, 4, 5, 7

EVERYWHERE = (
    Key("c", "capture the chosen or marked processes for half a second", {"c": "capture"}),
    Key("C", "the same, then read hardware counters; asks first", {"C": "counters"}),
    Key("L", "capture again for longer, as when too few steps were seen", {"L": "longer"}),
    Key("l", "live kernels of the chosen process, or stop them", {"l": "live"}),
    Key("o", "list the saved captures, and open one", {"o": "open"}),
    Key("E", "the event log: Xid errors, throttling, captures", {"E": "events"}),
    Key("H", "the host's details: CPU, memory, network and disk", {"H": "host"}),
    Key("e", "the chosen process's environment", {"e": "environment"}),
    Key("K", "signal the chosen or marked processes; asks first", {"K": "signal"}),
    Key("s S", "sort the processes by a column; reverse them", {"s": "sort", "S": "reverse"}),
    Key("t", "the processes as a tree under their parents, or not", {"t": "tree"}),
    Key("Tab Shift-Tab", "next and previous pane", {"tab": "pane(1)", "shift+tab": "pane(-1)"}),
    Key("z", "enlarge this pane, or restore it", {"z": "enlarge"}),
    Key("/", "filter processes; in a capture, search kernels", {"slash": "search"}),
    Key("Space", "pause the figures, or resume", {"space": "pause"}),
    Key("Esc", "back; cancel a capture; clear a filter, range or marks", {"escape": "back"}),
    Key("d", "with no GPU, play the demo", {"d": "demo"}),
    Key("?", "this help", {"question_mark": "help"}),
    Key("q Ctrl-C", "quit", {"q": "app.quit"}),
)
SCROLLING: tuple[Key, ...] = (
    Key("↑ ↓ k j", "choose a row", {"up,k": "move(-1)", "down,j": "move(1)"}),
    Key("PgUp PgDn", "move by a page", {"pageup": "page(-1)", "pagedown": "page(1)"}),
    Key("Home End", "first and last row", {"home": "edge(-1)", "end": "edge(1)"}),
)
LISTS = (
    *SCROLLING,
    Key("Enter", "details of the row, or go to it in the timeline", {"enter": "details"}),
)
PROCESSES = (
    Key("m", "mark the process, to capture several together", {"m": "mark"}),
    Key("a", "mark all that are listed, or none", {"a": "mark_all"}),
)
DETAILS = (
    Key(
        "+ -",
        "graph less time, or up to a day",
        {"plus,equals_sign": "zoom(1)", "minus": "zoom(-1)"},
    ),
    Key(
        "[ ]",
        "previous and next GPU or process",
        {"left_square_bracket": "other(-1)", "right_square_bracket": "other(1)"},
    ),
    Key("z", "the graph alone, or with the list", {"z": "enlarge"}),
)
ENVIRONMENT = (Key("v", "in an environment, show the secrets or mask them", {"v": "reveal"}),)
REPLAY = (
    Key("← →", "seek by ten samples", {"left": "seek(-1)", "right": "seek(1)"}),
    Key(
        "Shift-← →",
        "seek by a tenth of the recording",
        {"shift+left": "seek(-1, True)", "shift+right": "seek(1, True)"},
    ),
    Key(
        "{ }",
        "half and twice the speed",
        {"left_curly_bracket": "speed(0.5)", "right_curly_bracket": "speed(2)"},
    ),
)
TIMELINE = (
    Key("← →", "pan", {"left": "pan(-1)", "right": "pan(1)"}),
    Key("↑ ↓ k j", "change lane", {"up,k": "lane(-1)", "down,j": "lane(1)"}),
    Key("+ -", "zoom in and out", {"plus,equals_sign": "zoom(1)", "minus": "zoom(-1)"}),
    Key("0", "fit the whole trace", {"0": "fit"}),
    Key("n N", "next and previous kernel, or search match", {"n": "step(1)", "N": "step(-1)"}),
    Key("g", "go from a kernel to its launch, or back", {"g": "follow"}),
    Key("r", "limit the tabs to the stretch on screen, or undo that", {"r": "range"}),
    Key("Enter", "details of the kernel, with its full name", {"enter": "details"}),
    Key("mouse", "wheel zooms, click selects, drag limits the tabs", {}),
)
KERNELS = (Key("n N", "next and previous call of this kernel", {"n": "call(1)", "N": "call(-1)"}),)
CAPTURES = (
    Key(
        "1-7",
        "timeline, kernels, graphs, findings, counters, time, operators",
        {str(number + 1): f"view({number})" for number in range(7)},
    ),
    Key(
        "[ ]",
        "earlier and later traces, if several are open",
        {"left_square_bracket": "other(-1)", "right_square_bracket": "other(1)"},
    ),
)
VIEWER = (
    *(key for key in EVERYWHERE if key.label in ("Tab Shift-Tab", "z", "?", "q Ctrl-C")),
    Key("/", "search kernels, operators and annotations", {"slash": "search"}),
    Key("Esc", "back; clear the search or the range", {"escape": "back"}),
    *CAPTURES,
)
HOSTS = (
    Key("Enter", "open the host's usual panes; Esc there comes back", {"enter": "open"}),
    Key("c", "open the host, and capture its first process", {"c": "open(True)"}),
    Key("s S", "sort the hosts by a column; reverse them", {"s": "sort", "S": "reverse"}),
    Key("/", "filter by host, user, job, model or status", {"slash": "search"}),
    Key("Esc", "clear the filter", {"escape": "back"}),
    Key("r", "try the hosts that are down again now", {"r": "retry"}),
)
FLEET = (*HOSTS, *(key for key in EVERYWHERE if key.label in ("Space", "?", "q Ctrl-C")))

SECTIONS = {
    "Everywhere": EVERYWHERE + CAPTURES,
    "GPUs, processes and the tabs": LISTS + PROCESSES + KERNELS,
    "Details": DETAILS + ENVIRONMENT,
    "Replay": REPLAY,
    "Timeline": TIMELINE,
}


def action_for(pressed: str, keys: tuple[Key, ...]) -> str | None:
    for key in keys:
        for names, action in key.actions.items():
            if pressed in names.split(","):
                return action
    return None
