"""One event in words."""

from gputop.analysis.names import short_name
from gputop.model.trace import KERNEL, Array
from gputop.model.units import counted, duration, share, size
from gputop_tui.timeline.view import CaptureView
from gputop_tui.widgets.pane import Facts, Pane


def _shape(sizes: Array) -> str:
    text = "×".join(map(str, sizes.tolist()))
    return text.removesuffix("×1").removesuffix("×1")


def summary(view: CaptureView) -> list[str]:
    """The selection's figures, the most telling first."""
    trace, event = view.trace, view.selected
    start, end = view.interval(event)
    facts = [duration(end - start)]
    if trace.kind[event] == KERNEL:
        total = view.totals[view.name_of(event)]
        facts += [f"grid {_shape(trace.grid[event])}", f"block {_shape(trace.block[event])}"]
        facts += [counted(total.calls, "call")]
        facts += [f"{share(total.total_us, view.report.kernel_time_us)} of kernel time"]
    else:
        facts.append(size(int(trace.bytes[event])))
        if end > start:
            facts.append(f"{trace.bytes[event] / (end - start):,.1f} GB/s")
    if trace.graph[event]:
        # A node's id carries its source graph's in the upper half.
        facts.append(f"graph {trace.graph[event]} node {int(trace.node[event]) & 0xFFFFFFFF}")
    return facts


def details(view: CaptureView) -> Pane.Details:
    trace, event = view.trace, view.selected
    name, (start, _) = view.name_of(event), view.interval(event)
    device = next((d for d in trace.info.devices if d.id == trace.device[event]), None)
    known = device and device.gpu is not None
    gpu = (
        f"GPU {device.gpu}, {device.name}" if device and known else f"device {trace.device[event]}"
    )
    facts: Facts = [
        ("Figures", ", ".join(summary(view))),
        ("Start", f"{start / 1e6:,.6f} ms into the capture"),
        ("Ran on", f"{gpu}, stream {trace.stream[event]}"),
    ]
    if trace.kind[event] == KERNEL:
        shared = f"{trace.shared[event]:,} bytes of shared memory a block"
        facts.append(("Uses", f"{trace.registers[event]} registers a thread, {shared}"))
    return Pane.Details(short_name(name), [*facts, ("Full name", name)])
