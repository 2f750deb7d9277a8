"""Describes the timeline's selected event in words."""

from gputop.base.units import format_bytes, format_count, format_dims, format_ns, format_pct_of
from gputop.model.trace import PROCESS_STRIDE, EventKind
from gputop.present.units import format_us
from gputop.stacks.frames import find_line
from gputop_tui.profile.timeline.site_text import site_fields, site_summary, stack_fields
from gputop_tui.profile.timeline.timeline_trace import GRAPH_LAUNCH, is_host_kind
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import Pane

_KIND_LABELS = {
    EventKind.CALL: "runtime call",
    EventKind.RANGE: "annotation",
    EventKind.OPERATOR: "operator",
    EventKind.FRAME: "Python function",
    GRAPH_LAUNCH: "graph launch",
}
_AGENT_LABELS = _KIND_LABELS | {
    EventKind.CALL: "call to the driver",
    EventKind.RANGE: "range",
    EventKind.FRAME: "samples of the Python stack",
}


def _describe_link(view: TraceView, event: int, prefix: str) -> list[str]:
    if not len(linked := view.links.linked_events(event)):
        return []
    trace = view.trace
    other = int(linked[0])
    delay = format_ns(abs(int(trace.start[other] - trace.start[event])))
    if trace.kind[other] == EventKind.CALL:
        scopes = view.links.enclosing_scopes(other)
        operators = [view.name_of(e) for e in scopes if trace.kind[e] == EventKind.OPERATOR]
        return [f"{prefix}its launch, {delay} earlier", *(f"in {o[:30]}" for o in operators[-1:])]
    noun = "node" if trace.kind[event] == EventKind.CALL else "GPU event"
    work = view.short_names(other)[1][:30] if len(linked) == 1 else format_count(len(linked), noun)
    return [f"{prefix}{work}, {delay} later"]


def _figures(view: TraceView, link_prefix: str = "") -> list[str]:
    trace = view.trace
    event = view.selected
    start, end = view.interval(event)
    notes = [format_ns(end - start), *_describe_link(view, event, link_prefix)]
    if (kind := int(trace.kind[event])) >= EventKind.CALL:
        return [*notes, (_AGENT_LABELS if view.is_agent_capture else _KIND_LABELS)[kind]]
    if kind == EventKind.KERNEL:
        if trace.collective is not None and (collective := int(trace.collective[event])):
            notes.append(trace.names[collective - 1])
        if trace.grid[event].any():
            notes.append(f"grid {format_dims(trace.grid[event])}")
            notes.append(f"block {format_dims(trace.block[event])}")
        total = view.totals[view.name_of(event)]
        notes.append(format_count(total.calls, "call"))
        notes.append(f"{format_pct_of(total.total_us, view.report.kernel_time_us)} of kernel time")
    elif trace.bytes[event]:
        notes.append(format_bytes(int(trace.bytes[event])))
        if end > start:
            notes.append(f"{trace.bytes[event] / (end - start):,.1f} GB/s")
    if trace.graph[event]:
        # A node's id carries its source graph's in the upper half.
        node = f" node {int(trace.node[event]) & 0xFFFFFFFF}" if view.is_agent_capture else ""
        notes.append(f"graph {trace.graph[event]}{node}")
    return notes


def selection_summary(view: TraceView) -> list[str]:
    """Return short notes on the selection, the most telling first."""
    duration, *figures = _figures(view, link_prefix="g: ")
    site = view.site_of(view.selected)
    if view.trace.kind[view.selected] == EventKind.FRAME:  # its name is its place
        line = find_line(site.frames)[0] if site.frames else None
        return [duration, *([line.text] if line and line.text else []), *figures]
    return [duration, *site_summary(site), *figures]


def _describe_location(view: TraceView, event: int) -> str:
    trace = view.trace
    number = int(trace.device[event])
    if is_host_kind(trace.kind[event]):
        _, origin = trace.processes[number // PROCESS_STRIDE]
        thread = int(trace.thread[event])
        name = origin.threads.get(thread) if origin else None
        return f"the host, thread {thread}" + (f": {name}" if name else "")
    device = trace.gpu_of(number)
    where = f"device {number % PROCESS_STRIDE}" if device.gpu is None else f"GPU {device.gpu}"
    return ", ".join(filter(None, (where, device.name, f"stream {trace.stream[event]}")))


def selection_details(view: TraceView) -> Pane.ShowDetails:
    """Return the message that opens a dialog on the selection."""
    trace = view.trace
    event = view.selected
    name = view.name_of(event)
    site = view.site_of(event)
    fields = [
        *site_fields(site, view.report.lines_are_exact),
        ("Figures", ", ".join(_figures(view))),
        ("Start", f"{view.interval(event)[0] / 1e6:,.6f} ms into the trace"),
        ("Ran on", _describe_location(view, event)),
    ]
    if len(view.pids) > 1:
        info = trace.process_of(int(trace.device[event]))
        parts = info.pid, None if info.rank is None else f"rank {info.rank}", info.command
        fields.append(("Process", "  ".join(map(str, filter(None, parts))) or "unknown"))
    if trace.kind[event] == EventKind.KERNEL:
        total = view.totals[name]
        times = {"median": total.median_us, "p99": total.p99_us, "longest": total.max_us}
        fields.append(("Its calls", ", ".join(f"{k} {format_us(us)}" for k, us in times.items())))
        if trace.registers[event]:
            shared = f"{trace.shared[event]:,} bytes of shared memory a block"
            fields.append(("Uses", f"{trace.registers[event]} registers a thread, {shared}"))
    call = event if is_host_kind(trace.kind[event]) else view.links.first_linked(event)
    if call is not None and (scopes := view.links.enclosing_scopes(call)):
        fields.append(("Inside", "\n".join(map(view.name_of, scopes))))
    fields += ("Full name", name), *stack_fields(site)
    return Pane.ShowDetails(view.short_names(event)[0], fields)
