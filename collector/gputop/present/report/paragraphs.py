"""A report's findings, its step and its warnings, in words."""

from dataclasses import dataclass, field

from gputop.analysis.findings import RULES
from gputop.analysis.steps.detect import FEWEST_STEPS
from gputop.model.report import Difference, Finding, Report, Step
from gputop.present.report.tables import time

FEW_STEPS = (
    f"No kernel sequence repeats {FEWEST_STEPS} times: there are fewer steps, or no two alike."
)


@dataclass(frozen=True)
class Passage:
    title: str
    lines: list[str] = field(default_factory=list)
    at_us: float | None = None
    duration_us: float | None = None
    alarming: bool = False


def signed(us: float) -> str:
    return ("+" if us >= 0 else "-") + time(abs(us))


def _of_finding(number: int, finding: Finding) -> Passage:
    what = finding.message[: -len(finding.remedy or "") - 2]
    return Passage(
        f"{number}. {RULES[finding.kind].title}: {time(finding.stake_us)} at stake",
        [f"{what}.", *finding.evidence, f"Try: {finding.remedy}"],
        finding.at_us,
        finding.duration_us,
        alarming=True,
    )


def _of_difference(difference: Difference) -> str:
    calls = f", {difference.extra_calls:+g} call{'s' * (abs(difference.extra_calls) != 1)}" * (
        abs(difference.extra_calls) >= 1
    )
    return f"{difference.name} {signed(difference.extra_us)}{calls}"


def _of_step(step: Step) -> Passage:
    title = f"Step: {time(step.period_us)} ×{step.count:,}"
    if not (slowest := step.slowest):
        return Passage(title)
    extra = slowest.duration_us - (step.median_us or 0)
    if extra < 0.01 * slowest.duration_us:
        lines = [
            f"They are even: the slowest, number {slowest.number:,}, is within 1% of the median."
        ]
    else:
        idle = [f"idle time {signed(slowest.extra_idle_us)}"] * (
            abs(slowest.extra_idle_us) > extra / 20
        )
        differed = "; ".join([*idle, *map(_of_difference, slowest.differences)])
        lines = [
            f"The slowest, number {slowest.number:,}, took {time(slowest.duration_us)}; "
            f"the median is {time(step.median_us)}.",
            *[f"What differed: {differed}."] * bool(differed),
        ]
    return Passage(title, lines, slowest.at_us, slowest.duration_us)


def passages(report: Report, for_more_steps: str) -> list[Passage]:
    """`for_more_steps` says how to get a longer trace."""
    found = [_of_finding(number, each) for number, each in enumerate(report.findings, 1)]
    if report.kernel_count:
        if not found and not report.findings_skipped:
            found.append(
                Passage("No findings", ["None of the faults that gputop knows costs much here."])
            )
        few = Passage("No step found", [FEW_STEPS, for_more_steps])
        found.append(_of_step(report.step) if report.step else few)
    found += [Passage("Warnings", report.warnings, alarming=True)] * bool(report.warnings)
    return found + [Passage("Notes", report.notes)] * bool(report.notes)
