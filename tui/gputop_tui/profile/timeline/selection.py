"""One event in words."""

from gputop.base.units import format_bytes, format_count, format_dims, format_ns, format_pct_of
from gputop.model.trace import PROCESS_STRIDE, EventKind
from gputop.present.report.tables import format_us
from gputop_tui.profile.timeline.timeline_trace import GRAPH_LAUNCH, is_host_kind
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import Facts, Pane

_KIND_LABELS = {
    EventKind.CALL: "call to the driver",
    EventKind.RANGE: "NVTX range",
    EventKind.OPERATOR: "operator",
    EventKind.FRAME: "Python function",
    GRAPH_LAUNCH: "graph launch",
}
_IMPORTED_KIND_LABELS = _KIND_LABELS | {
    EventKind.CALL: "runtime call",
    EventKind.RANGE: "annotation",
}


def _describe_link(view: TraceView, event: int) -> list[str]:
    linked = view.linked_events(event)
    if not len(linked):
        return []
    other, trace = int(linked[0]), view.trace
    delay = format_ns(abs(int(trace.start[other] - trace.start[event])))
    if trace.kind[other] == EventKind.CALL:
        inside = [
            view.name_of(e)
            for e in view.links.enclosing_scopes(other)
            if trace.kind[e] == EventKind.OPERATOR
        ]
        return [f"g: its launch, {delay} earlier", *(f"in {name[:30]}" for name in inside[-1:])]
    several = format_count(
        len(linked), "node" if trace.kind[event] == EventKind.CALL else "GPU event"
    )
    work = view.short_names(other)[1][:30] if len(linked) == 1 else several
    return [f"g: {work}, {delay} later"]


def selection_summary(view: TraceView) -> list[str]:
    """The selection's figures, the most telling first. Those that a file omits are left out."""
    trace, event = view.trace, view.selected
    start, end = view.interval(event)
    facts, kind = [format_ns(end - start), *_describe_link(view, event)], int(trace.kind[event])
    if kind >= EventKind.CALL:
        return [*facts, (_KIND_LABELS if view.is_capture else _IMPORTED_KIND_LABELS)[kind]]
    if kind == EventKind.KERNEL:
        total = view.totals[view.name_of(event)]
        if trace.collective is not None and (mark := int(trace.collective[event])):
            facts.append(trace.names[mark - 1])
        if trace.grid[event].any():
            facts += [
                f"grid {format_dims(trace.grid[event])}",
                f"block {format_dims(trace.block[event])}",
            ]
        facts += [format_count(total.calls, "call")]
        facts += [f"{format_pct_of(total.total_us, view.report.kernel_time_us)} of kernel time"]
    elif trace.bytes[event]:
        facts.append(format_bytes(int(trace.bytes[event])))
        if end > start:
            facts.append(f"{trace.bytes[event] / (end - start):,.1f} GB/s")
    if trace.graph[event]:
        # A node's id carries its source graph's in the upper half.
        node = f" node {int(trace.node[event]) & 0xFFFFFFFF}" * view.is_capture
        facts.append(f"graph {trace.graph[event]}{node}")
    return facts


def _describe_location(view: TraceView, event: int) -> str:
    trace = view.trace
    number, stream = int(trace.device[event]), int(trace.stream[event])
    if is_host_kind(trace.kind[event]):
        _, origin = trace.processes[number // PROCESS_STRIDE]
        name = origin and origin.threads.get(stream)
        return f"the host, thread {stream}" + f": {name}" * bool(name)
    device = trace.gpu_of(number)
    where = f"device {number % PROCESS_STRIDE}" if device.gpu is None else f"GPU {device.gpu}"
    return ", ".join(filter(None, (where, device.name, f"stream {stream}")))


def selection_details(view: TraceView) -> Pane.Details:
    trace, event = view.trace, view.selected
    name, (start, _) = view.name_of(event), view.interval(event)
    facts: Facts = [
        ("Figures", ", ".join(fact.removeprefix("g: ") for fact in selection_summary(view))),
        ("Start", f"{start / 1e6:,.6f} ms into the trace"),
        ("Ran on", _describe_location(view, event)),
    ]
    if len(view.pids) > 1:
        info = view.process_of(event)
        known = info.pid, info.rank is not None and f"rank {info.rank}", info.command
        facts.append(("Process", "  ".join(map(str, filter(None, known))) or "unknown"))
    if trace.kind[event] == EventKind.KERNEL:
        total = view.totals[name]
        spread = {"median": total.median_us, "p99": total.p99_us, "longest": total.max_us}
        facts.append(
            ("Its calls", ", ".join(f"{what} {format_us(us)}" for what, us in spread.items()))
        )
        if trace.registers[event]:
            shared = f"{trace.shared[event]:,} bytes of shared memory a block"
            facts.append(("Uses", f"{trace.registers[event]} registers a thread, {shared}"))
    call = event if is_host_kind(trace.kind[event]) else next(iter(view.linked_events(event)), None)
    if call is not None and (scopes := view.links.enclosing_scopes(int(call))):
        facts.append(("Inside", "\n".join(map(view.name_of, scopes))))
    return Pane.Details(view.short_names(event)[0], [*facts, ("Full name", name)])
