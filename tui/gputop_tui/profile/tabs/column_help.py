"""What the columns of each tab mean, for the help."""

from gputop_tui.profile.tabs import Tab
from gputop_tui.widgets.pane import Fields

_SHARE = "SHARE", "its part of all the GPU's work"
_PER_CALL = [
    ("TOTAL CALLS", "the time of all its calls, and their number"),
    ("MEAN MEDIAN P99", "the time of one call; 99% take no longer than P99"),
]
_TAB_COLUMNS: dict[Tab, Fields] = {
    Tab.KERNELS: [_SHARE, *_PER_CALL],
    Tab.GRAPHS: [
        ("SHARE TOTAL", "a graph's GPU time, or a node's part of its graph"),
        ("LAUNCHES EACH", "how often the graph ran, and for how long each time"),
        ("NODES #", "how many kernels and copies it has, and a node's place"),
        ("MEAN", "a node's time in one launch"),
        ("GAP BEFORE", "how long the GPU was idle before that node"),
    ],
    Tab.FINDINGS: [
        ("could save", "what the change after Try is expected to gain; up to is a limit"),
        ("file:line", "your line that causes it; └ is the library's line inside"),
        ("Step", "the time of one iteration, and how many were seen"),
    ],
    Tab.COUNTERS: [
        ("# SHARE TIME", "its mark in the roofline, part of all kernel time, and length"),
        ("BOUND", "what limits it: memory, compute or latency"),
        ("DRAM B/S FLOP/S", "its memory traffic and arithmetic, each second"),
        ("PEAK", "that figure as a share of the most that the GPU can do"),
        ("FLOP/B", "operations for each byte of memory traffic"),
        ("READ WRITTEN", "bytes of memory in one launch"),
        ("TENSOR INST", "tensor-core instructions in one launch"),
        ("BUSIEST", "the part of the GPU that is nearest its peak"),
        ("GRID BLOCK", "its number of blocks, and threads in each"),
        ("OCCUPANCY", "threads in flight, of the most that fit"),
        ("SMS ACTIVE", "the share of the GPU's cores that had work"),
        ("L1 HITS L2 HITS", "reads that each cache served"),
    ],
    Tab.TIME: [
        ("SHARE GPU CALLS", "part of all the GPU's work, its time, and the kernels in it"),
        ("SPAN LENGTH", "from the first work to the last"),
        ("COMPUTE MEMORY", "time in kernels; time in copies alone"),
        ("COMM EXPOSED COMM", "time in communication that no compute hides"),
        ("OVERLAP", "communication that compute does hide"),
        ("IDLE GAPS", "time in which nothing ran"),
        ("HOST LAUNCH", "idle until the next launch began; idle during that launch"),
        ("NEXT KERNEL", "idle between two kernels that were already queued"),
        ("OTHER UNKNOWN", "idle though work was queued; idle with no launch recorded"),
        ("STEP STEPS", "a rank's time for one iteration, and how many were seen"),
        ("DELAYED OTHERS", "how long other ranks waited for this one"),
        ("CAME LAST WAITED", "collectives that it joined last; its own wait in them"),
        *_PER_CALL,
        ("SLOW", "launches that took unusually long"),
        ("MOST FULL FOR", "the most launches queued at once; time with a full queue"),
        ("SIZE GB/S PEAK", "bytes copied, their mean rate, and the fastest copy's"),
    ],
    Tab.OPERATORS: [
        ("GPU", "GPU time of all that it launched"),
        ("SELF GPU", "the same, without what operators inside it launched"),
        ("HOST", "the time that it took on the CPU"),
        ("LAUNCHES KERNELS", "the kernels and copies that it started"),
        _SHARE,
        *_PER_CALL,
    ],
    Tab.LINES: [
        _SHARE,
        ("GPU", "GPU time of all that it launched; └ is a library's line inside"),
        ("FORWARD BACKWARD", "that time by pass; backward counts for the forward's line"),
        ("CALLS TFLOP/S", "how often an operator ran, and with --shapes how fast"),
    ],
    Tab.FLAME: [("A bar", "is as wide as its GPU time, and what it calls stands below it")],
}


def describe_columns(tab: Tab) -> dict[str, Fields]:
    """Return the help's section on a tab."""
    return {f"In the {tab.name.title()} tab": _TAB_COLUMNS[tab]}
