"""A report's findings, its step and its warnings, in words."""

from gputop.analysis.findings import RULES
from gputop.analysis.steps.detect import MIN_STEPS
from gputop.model.report import Finding, KernelDifference, Report, StepSummary
from gputop.present.blocks import TextBlock
from gputop.present.report.categories import describe_categories
from gputop.present.report.source import format_location
from gputop.present.units import format_signed_us, format_us

NO_STEP_TEXT = (
    f"No kernel sequence repeats {MIN_STEPS} times: there are fewer steps, or no two alike."
)

_MIN_ROUNDED_PCT = 20
_MAX_ESTIMATE_PCT = 95
_MAX_MINOR_NAMED = 3


def _round_estimate(pct: float | None) -> str:
    """Return an estimate to the nearest 5%, or to 1% if it is small."""
    step = 5 if (pct or 0) >= _MIN_ROUNDED_PCT else 1
    return f"{min(round((pct or 0) / step) * step, _MAX_ESTIMATE_PCT)}%"


def _finding_block(number: int, finding: Finding, has_step: bool) -> TextBlock:
    remedy = filter(None, (f"Try: {finding.remedy}", finding.numerics))
    about = "up to" if finding.stake_is_limit else "about"
    whole = "step" if has_step else "time"
    return TextBlock(
        title=f"{number}. {finding.title}",
        subtitle=f"could save {about} {_round_estimate(finding.stake_pct)} of the {whole}",
        lines=[finding.summary, *finding.evidence, *remedy],
        at_us=finding.at_us,
        duration_us=finding.duration_us,
        is_warning=True,
        code=format_location(finding.where) if finding.where else [],
    )


def _in_words(key: str) -> str:
    return key.replace("_", " ")


def _no_findings_block(report: Report) -> TextBlock:
    """Say where the time goes and what was checked, since there may still be something to gain."""
    lines = [describe_categories(report)]
    if minor := report.minor_findings[:_MAX_MINOR_NAMED]:
        names = (
            f"{_in_words(each.kind)}{f' ({_in_words(each.cause)})' if each.cause else ''}, "
            f"about {_round_estimate(each.stake_pct)}"
            for each in minor
        )
        lines.append(f"Lesser savings: {'; '.join(names)}.")
    kinds = dict.fromkeys(_in_words(rule.kind) for rule in RULES)
    return TextBlock("No findings", [*lines, f"Checked for: {', '.join(kinds)}."])


def _format_difference(difference: KernelDifference) -> str:
    text = f"{difference.name} {format_signed_us(difference.extra_us)}"
    calls = difference.extra_calls
    if abs(calls) < 1:
        return text
    return f"{text}, {calls:+g} {'call' if abs(calls) == 1 else 'calls'}"


def _step_block(step: StepSummary) -> TextBlock:
    title, slowest = f"Step: {format_us(step.period_us)} ×{step.count:,}", step.slowest
    extra_us = slowest.duration_us - step.median_us
    if extra_us < 0.01 * slowest.duration_us:
        line = f"They are even: the slowest, number {slowest.number:,}, is within 1% of the median."
        return TextBlock(title, [line], slowest.at_us, slowest.duration_us)
    lines = [
        f"The slowest, number {slowest.number:,}, took {format_us(slowest.duration_us)}; "
        f"the median is {format_us(step.median_us)}."
    ]
    differences = list(map(_format_difference, slowest.differences))
    if abs(slowest.extra_idle_us) > extra_us / 20:
        differences.insert(0, f"idle time {format_signed_us(slowest.extra_idle_us)}")
    if differences:
        lines.append(f"What differed: {'; '.join(differences)}.")
    return TextBlock(title, lines, slowest.at_us, slowest.duration_us)


def warning_blocks(report: Report) -> list[TextBlock]:
    return [TextBlock("Warnings", report.warnings, is_warning=True)] if report.warnings else []


def text_blocks(report: Report, longer_trace_hint: str) -> list[TextBlock]:
    """Return the findings, step, warnings and notes. The hint is shown if no step was found."""
    blocks = [
        _finding_block(n, finding, bool(report.step))
        for n, finding in enumerate(report.findings, 1)
    ]
    if report.kernel_count:
        if not blocks and not report.findings_skipped:
            blocks.append(_no_findings_block(report))
        no_step = TextBlock("No step found", [NO_STEP_TEXT, longer_trace_hint])
        blocks.append(_step_block(report.step) if report.step else no_step)
    blocks += warning_blocks(report)
    if report.notes:
        blocks.append(TextBlock("Notes", report.notes))
    return blocks
