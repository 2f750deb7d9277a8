"""The default key bindings. Both the key handling and the help come from these tables."""

from typing import NamedTuple


class Key(NamedTuple):
    """A row of the help: one or more keys, and the actions that they run."""

    label: str
    description: str
    actions: dict[str, str]  # by Textual's names of the keys, which commas separate


Keys = tuple[Key, ...]

_NEXT_PANE = Key(
    "Tab Shift-Tab", "next and previous pane", {"tab": "pane(1)", "shift+tab": "pane(-1)"}
)
_ENLARGE = Key("z", "enlarge this pane, or restore it", {"z": "enlarge"})
_PAUSE = Key("Space", "pause the figures, or resume", {"space": "pause"})
_HELP = Key("?", "this help", {"question_mark": "help"})
_QUIT = Key("q Ctrl-C", "quit", {"q": "app.quit"})
_ZOOM_ACTIONS = {"plus,equals_sign": "zoom(1)", "minus": "zoom(-1)"}
_STEP_ACTIONS = {"n": "step(1)", "N": "step(-1)"}
_SWITCH_ACTIONS = {"left_square_bracket": "switch(-1)", "right_square_bracket": "switch(1)"}
_SEEK_ACTIONS = {"left": "seek(-1)", "right": "seek(1)"}
_FAR_SEEK_ACTIONS = {"shift+left": "seek(-1, True)", "shift+right": "seek(1, True)"}
_SPEED_ACTIONS = {"left_curly_bracket": "speed(0.5)", "right_curly_bracket": "speed(2)"}

GLOBAL_KEYS = (
    Key(
        "c",
        "capture the chosen or marked processes for about three steps",
        {"c": "capture"},
    ),
    Key("w", "why: whether the chosen job is hung, idle or slow, and where", {"w": "why"}),
    Key("C", "capture, then read hardware counters; asks first", {"C": "counters"}),
    Key("L", "capture again for longer, as when too few steps were seen", {"L": "recapture"}),
    Key("l", "live kernels of the chosen process, or stop them", {"l": "live"}),
    Key("o", "list the saved captures, and open one", {"o": "open"}),
    Key("E", "the event log: Xid errors, throttling, captures", {"E": "events"}),
    Key("H", "the host's details: CPU, memory, network and disk", {"H": "host"}),
    Key("e", "the chosen process's environment", {"e": "environment"}),
    Key("K", "signal the chosen or marked processes; asks first", {"K": "signal"}),
    Key("s S", "sort the processes by a column; reverse them", {"s": "sort", "S": "reverse"}),
    Key("t", "the processes as a tree under their parents, or not", {"t": "tree"}),
    _NEXT_PANE,
    _ENLARGE,
    Key("/", "filter processes; in a capture, search kernels", {"slash": "search"}),
    _PAUSE,
    Key("Esc", "back; cancel a capture; clear a filter, range or marks", {"escape": "back"}),
    Key("d", "with no GPU, play the demo", {"d": "demo"}),
    _HELP,
    _QUIT,
)
SCROLL_KEYS: Keys = (
    Key("↑ ↓ k j", "choose a row", {"up,k": "move(-1)", "down,j": "move(1)"}),
    Key("PgUp PgDn", "move by a page", {"pageup": "page(-1)", "pagedown": "page(1)"}),
    Key("Home End", "first and last row", {"home": "jump(-1)", "end": "jump(1)"}),
)
LIST_KEYS = (
    *SCROLL_KEYS,
    Key("Enter", "details of the row, or go to it in the timeline", {"enter": "details"}),
)
PROCESS_KEYS = (
    Key("m", "mark the process, to capture several together", {"m": "mark"}),
    Key("a", "mark all that are listed, or none", {"a": "mark_all"}),
)
DETAILS_KEYS = (
    Key("+ -", "graph less time, or up to a day", _ZOOM_ACTIONS),
    Key("[ ]", "previous and next GPU or process", _SWITCH_ACTIONS),
    Key("z", "the graph alone, or with the list", {"z": "enlarge"}),
)
ENVIRONMENT_KEYS = (Key("v", "in an environment, show the secrets or mask them", {"v": "reveal"}),)
REPLAY_KEYS = (
    Key("← →", "seek by ten samples", _SEEK_ACTIONS),
    Key("Shift-← →", "seek by a tenth of the recording", _FAR_SEEK_ACTIONS),
    Key("{ }", "half and twice the speed", _SPEED_ACTIONS),
)
PAST_KEYS = (
    Key("← →", "a step back in time, or forward; at first a minute", _SEEK_ACTIONS),
    Key("Shift-← →", "an hour back or forward", _FAR_SEEK_ACTIONS),
    Key("{ }", "shorter and longer steps", _SPEED_ACTIONS),
    Key("n N", "next and previous event", {"n": "go_to_event(1)", "N": "go_to_event(-1)"}),
    Key("0", "back to now", {"0": "now"}),
)
TIMELINE_KEYS = (
    Key("← →", "pan", {"left": "pan(-1)", "right": "pan(1)"}),
    Key("↑ ↓ k j", "change lane", {"up,k": "lane(-1)", "down,j": "lane(1)"}),
    Key("+ -", "zoom in and out", _ZOOM_ACTIONS),
    Key("0", "fit the whole trace", {"0": "fit"}),
    Key("n N", "next and previous kernel, marked kernel or search match", _STEP_ACTIONS),
    Key("g", "from a kernel to its launch, or back; a capture needs --api", {"g": "go_to_linked"}),
    Key("r", "limit the tabs to the stretch on screen, or undo that", {"r": "range"}),
    Key("Enter", "details of the kernel, with its full name and stack", {"enter": "details"}),
    Key("mouse", "wheel zooms, click selects, drag limits the tabs", {}),
)
KERNEL_KEYS = (
    Key("n N", "next and previous call of this kernel, or kernel of this line", _STEP_ACTIONS),
)
FLAME_KEYS = (
    Key("↑ ↓ k j", "the caller, and the callee", {"up,k": "move(-1)", "down,j": "move(1)"}),
    Key("← →", "the bar beside, however narrow", {"left": "across(-1)", "right": "across(1)"}),
    Key("Home End", "the root, and the kernel", {"home": "move(-9999)", "end": "move(9999)"}),
    Key("Enter", "zoom in on the bar; Esc zooms out", {"enter": "zoom"}),
    Key("f", "show the frames of libraries, or fold them", {"f": "fold"}),
    Key("n N", "next and previous kernel of the bar, or search match", _STEP_ACTIONS),
)
TRACE_KEYS = (
    Key(
        "1-9",
        "the timeline, or one of its tabs",
        {str(number): f"show_tab({number})" for number in range(1, 10)},
    ),
    Key("[ ]", "earlier and later traces, if several are open", _SWITCH_ACTIONS),
)
VIEWER_KEYS = (
    *(_NEXT_PANE, _ENLARGE, _HELP, _QUIT),
    Key("/", "search kernels, operators, annotations and lines", {"slash": "search"}),
    Key("Esc", "back; clear the search, the marks or the range", {"escape": "back"}),
    *TRACE_KEYS,
)
HOST_KEYS = (
    Key("Enter", "open the host's usual panes; Esc there comes back", {"enter": "open"}),
    Key("c", "open the host, and capture its first process", {"c": "open(True)"}),
    Key("s S", "sort the hosts by a column; reverse them", {"s": "sort", "S": "reverse"}),
    Key("/", "filter by host, user, job, model or status", {"slash": "search"}),
    Key("Esc", "clear the filter", {"escape": "back"}),
    Key("r", "try the hosts that are down again now", {"r": "retry"}),
)
FLEET_KEYS = (*HOST_KEYS, _PAUSE, _HELP, _QUIT)

HELP_SECTIONS: dict[str, Keys] = {
    "Everywhere": GLOBAL_KEYS + TRACE_KEYS,
    "GPUs, processes and the tabs": LIST_KEYS + PROCESS_KEYS + KERNEL_KEYS,
    "Details": DETAILS_KEYS + ENVIRONMENT_KEYS,
    "The past": PAST_KEYS,
    "Replay": REPLAY_KEYS,
    "Timeline": TIMELINE_KEYS,
    "Flame graph": FLAME_KEYS,
}


def find_action(pressed: str, table: Keys) -> str | None:
    for key in table:
        for names, action in key.actions.items():
            if pressed in names.split(","):
                return action
    return None
