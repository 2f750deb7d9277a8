"""A report's findings and warnings in words, with its step."""

from gputop.analysis.findings import RULES
from gputop.model.report import Finding, Report
from gputop.present.blocks import TextBlock
from gputop.present.report.categories import describe_categories
from gputop.present.report.source import format_location
from gputop.present.report.steps import step_block, steps_fill_trace

_MIN_ROUNDED_PCT = 20
_MAX_ESTIMATE_PCT = 95
_MAX_MINOR_NAMED = 3


def round_estimate(pct: float | None) -> str:
    """Return an estimate to the nearest 5%, or to 1% if it is small."""
    step = 5 if (pct or 0) >= _MIN_ROUNDED_PCT else 1
    return f"{min(round((pct or 0) / step) * step, _MAX_ESTIMATE_PCT)}%"


def describe_gain(finding: Finding, whole: str) -> str:
    about = "up to" if finding.stake_is_limit else "about"
    return f"could save {about} {round_estimate(finding.stake_pct)} of the {whole}"


def name_whole(report: Report) -> str:
    """Return what a finding's share is of."""
    return "step" if steps_fill_trace(report) else "time"


def finding_block(number: int, finding: Finding, whole: str) -> TextBlock:
    """Return a finding in full. `whole` says what its share is of."""
    remedy = filter(None, (f"Try: {finding.remedy}", finding.numerics))
    return TextBlock(
        title=f"{number}. {finding.title}",
        subtitle=describe_gain(finding, whole),
        lines=[finding.summary, *finding.evidence, *remedy],
        at_us=finding.at_us,
        duration_us=finding.duration_us,
        is_warning=True,
        code=format_location(finding.where) if finding.where else [],
        finding=finding,
    )


def _in_words(key: str) -> str:
    return key.replace("_", " ")


def _no_findings_block(report: Report) -> TextBlock:
    """Say where the time goes and what was checked, since there may still be something to gain."""
    lines = [describe_categories(report)]
    if minor := report.minor_findings[:_MAX_MINOR_NAMED]:
        names = (
            f"{_in_words(each.kind)}{f' ({_in_words(each.cause)})' if each.cause else ''}, "
            f"about {round_estimate(each.stake_pct)}"
            for each in minor
        )
        lines.append(f"Lesser savings: {'; '.join(names)}.")
    kinds = dict.fromkeys(_in_words(rule.kind) for rule in RULES)
    in_phases = any(phase.findings for phase in report.phases)
    title = "No findings for the trace as a whole" if in_phases else "No findings"
    return TextBlock(title, [*lines, f"Checked for: {', '.join(kinds)}."])


def warning_blocks(report: Report) -> list[TextBlock]:
    return [TextBlock("Warnings", report.warnings, is_warning=True)] if report.warnings else []


def text_blocks(report: Report, longer_trace_hint: str) -> list[TextBlock]:
    """Return the findings, step, warnings and notes. The hint is shown if no step was found."""
    blocks = [
        finding_block(n, finding, name_whole(report))
        for n, finding in enumerate(report.findings, 1)
    ]
    if report.kernel_count:
        if not blocks and not report.findings_skipped:
            blocks.append(_no_findings_block(report))
        blocks.append(step_block(report, longer_trace_hint))
    blocks += warning_blocks(report)
    if report.notes:
        blocks.append(TextBlock("Notes", report.notes))
    return blocks
