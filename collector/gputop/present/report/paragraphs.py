"""A report's findings, its step and its warnings, in words."""

from dataclasses import dataclass, field

from gputop.analysis.findings import RULES
from gputop.analysis.steps.detect import MIN_STEPS
from gputop.model.report import Finding, KernelDifference, Report, StepSummary
from gputop.present.report.tables import format_us

NO_STEP_TEXT = (
    f"No kernel sequence repeats {MIN_STEPS} times: there are fewer steps, or no two alike."
)


@dataclass(frozen=True)
class TextBlock:
    title: str
    lines: list[str] = field(default_factory=list)
    at_us: float | None = None
    duration_us: float | None = None
    is_warning: bool = False


def format_signed_us(us: float) -> str:
    return ("+" if us >= 0 else "-") + format_us(abs(us))


def _finding_block(number: int, finding: Finding) -> TextBlock:
    what = finding.message[: -len(finding.remedy or "") - 2]
    return TextBlock(
        f"{number}. {RULES[finding.kind].title}: {format_us(finding.stake_us)} at stake",
        [f"{what}.", *finding.evidence, f"Try: {finding.remedy}"],
        finding.at_us,
        finding.duration_us,
        is_warning=True,
    )


def _format_difference(difference: KernelDifference) -> str:
    calls = f", {difference.extra_calls:+g} call{'s' * (abs(difference.extra_calls) != 1)}" * (
        abs(difference.extra_calls) >= 1
    )
    return f"{difference.name} {format_signed_us(difference.extra_us)}{calls}"


def _step_block(step: StepSummary) -> TextBlock:
    title = f"Step: {format_us(step.period_us)} ×{step.count:,}"
    if not (slowest := step.slowest):
        return TextBlock(title)
    extra = slowest.duration_us - (step.median_us or 0)
    if extra < 0.01 * slowest.duration_us:
        lines = [
            f"They are even: the slowest, number {slowest.number:,}, is within 1% of the median."
        ]
    else:
        idle = [f"idle time {format_signed_us(slowest.extra_idle_us)}"] * (
            abs(slowest.extra_idle_us) > extra / 20
        )
        differed = "; ".join([*idle, *map(_format_difference, slowest.differences)])
        lines = [
            f"The slowest, number {slowest.number:,}, took {format_us(slowest.duration_us)}; "
            f"the median is {format_us(step.median_us)}.",
            *[f"What differed: {differed}."] * bool(differed),
        ]
    return TextBlock(title, lines, slowest.at_us, slowest.duration_us)


def text_blocks(report: Report, for_more_steps: str) -> list[TextBlock]:
    """`for_more_steps` says how to get a longer trace."""
    found = [_finding_block(number, each) for number, each in enumerate(report.findings, 1)]
    if report.kernel_count:
        if not found and not report.findings_skipped:
            found.append(
                TextBlock("No findings", ["None of the faults that gputop knows costs much here."])
            )
        few = TextBlock("No step found", [NO_STEP_TEXT, for_more_steps])
        found.append(_step_block(report.step) if report.step else few)
    found += [TextBlock("Warnings", report.warnings, is_warning=True)] * bool(report.warnings)
    return found + [TextBlock("Notes", report.notes)] * bool(report.notes)
