"""One event in words."""

from gputop.model.trace import CALL, KERNEL, RANGE, Array
from gputop.model.units import counted, duration, share, size
from gputop_tui.timeline.merged import PROCESS_STRIDE
from gputop_tui.timeline.view import CaptureView
from gputop_tui.widgets.pane import Facts, Pane


def _shape(sizes: Array) -> str:
    text = "×".join(map(str, sizes.tolist()))
    return text.removesuffix("×1").removesuffix("×1")


def _link(view: CaptureView, event: int) -> list[str]:
    linked = view.linked(event)
    if not len(linked):
        return []
    other, trace = int(linked[0]), view.trace
    delay = duration(abs(int(trace.start[other] - trace.start[event])))
    if trace.kind[event] != CALL:
        return [f"g: its launch, {delay} earlier"]
    work = view.short_names(other)[1][:30] if len(linked) == 1 else counted(len(linked), "node")
    return [f"g: {work}, {delay} later"]


def summary(view: CaptureView) -> list[str]:
    """The selection's figures, the most telling first."""
    trace, event = view.trace, view.selected
    start, end = view.interval(event)
    facts = [duration(end - start), *_link(view, event)]
    if trace.kind[event] >= CALL:
        return [*facts, "NVTX range" if trace.kind[event] == RANGE else "call to the driver"]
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


def _place(view: CaptureView, event: int) -> str:
    number, stream = int(view.trace.device[event]), view.trace.stream[event]
    if view.trace.kind[event] >= CALL:
        return f"the host, thread {stream}"
    device = next((d for d in view.trace.info.devices if d.id == number), None)
    if device and device.gpu is not None:
        return f"GPU {device.gpu}, {device.name}, stream {stream}"
    return f"device {number % PROCESS_STRIDE}, stream {stream}"


def details(view: CaptureView) -> Pane.Details:
    trace, event = view.trace, view.selected
    name, (start, _) = view.name_of(event), view.interval(event)
    facts: Facts = [
        ("Figures", ", ".join(summary(view))),
        ("Start", f"{start / 1e6:,.6f} ms into the capture"),
        ("Ran on", _place(view, event)),
    ]
    if len(view.pids) > 1:
        facts.append(("Process", f"{view.process_of(event).pid}  {view.process_of(event).command}"))
    if trace.kind[event] == KERNEL:
        shared = f"{trace.shared[event]:,} bytes of shared memory a block"
        facts.append(("Uses", f"{trace.registers[event]} registers a thread, {shared}"))
    return Pane.Details(view.short_names(event)[0], [*facts, ("Full name", name)])
