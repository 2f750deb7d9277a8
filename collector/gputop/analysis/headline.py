"""A capture in a few words, for the timeline's title and for plain text."""

from gputop.model.capture import CaptureInfo
from gputop.model.report import Report
from gputop.model.units import MILLISECOND, counted, duration, share


def headline(info: CaptureInfo, report: Report) -> list[str]:
    window_ns = info.end_ns - info.start_ns
    if window_ns > 10 * MILLISECOND:
        window_ns = round(window_ns, -6)
    busy = sum(device.busy_us for device in report.devices)
    # Of the whole window: a job may well stall before its first kernel or after its last.
    span = sum(max(device.span_us, window_ns / 1000) for device in report.devices)
    facts = [duration(window_ns), counted(report.kernel_count, "kernel")]
    if report.step:
        facts.append(f"step {duration(report.step.period_us * 1000)} ×{report.step.count:,}")
    facts.append(f"busy {share(busy, span)}")
    if report.graphs:
        launches = sum(graph.launches for graph in report.graphs)
        facts.append(counted(launches, "graph launch", "graph launches"))
    return facts


def remarks(report: Report) -> list[str]:
    return [finding.message for finding in report.findings] + report.warnings
