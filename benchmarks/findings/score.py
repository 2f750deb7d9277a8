"""Compares each capture's findings with its job's fault and measured gain. It needs no GPU."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.findings.case import Case
from benchmarks.findings.record import run_name
from gputop.analysis.report import analyse
from gputop.formats.file import read_file
from gputop.model.report import Finding


def label(each: Case | Finding) -> str:
    return str(each.cause or each.kind or "none")


@dataclass(frozen=True)
class Run:
    step_s: float
    findings: list[Finding]

    @classmethod
    def load(cls, folder: Path, name: str) -> "Run":
        step_s = json.loads((folder / f"{name}.run").read_text())["step_s"]
        return cls(step_s, analyse(read_file(folder / f"{name}.json.gz")[0]).findings)


def judge(case: Case, folder: Path) -> tuple[list[str], dict[str, bool]]:
    """Return a job's row of the table, and which checks it passes."""
    run = Run.load(folder, run_name(case, False))
    found = ", ".join(map(label, run.findings)) or "none"
    if not case.kind:
        return [case.name, "none", found, "", "", "", ""], {"healthy, no finding": not run.findings}
    cured = Run.load(folder, run_name(case, True))
    top = run.findings[0] if run.findings else None
    is_named = bool(top and (top.kind, top.cause) == (case.kind, case.cause))
    has_line = bool(top and top.where and top.where.text in case.faulty_lines())
    gain_pct = 100 * (1 - cured.step_s / run.step_s)
    stake_pct = next((f.stake_pct for f in run.findings if label(f) == label(case)), None) or 0
    checks = {
        "right kind, cause and line": is_named and has_line,
        "gain within a factor of two": gain_pct / 2 <= stake_pct <= 2 * gain_pct,
        "gone after the cure": label(case) not in map(label, cured.findings),
    }
    gains = f"{stake_pct:.0f}%" if stake_pct else "-", f"{gain_pct:.0f}%"
    after = ", ".join(map(label, cured.findings)) or "none"
    return [case.name, label(case), found, "yes" if has_line else "no", *gains, after], checks


def score(cases: Sequence[Case], folder: Path) -> None:
    for is_held_out in False, True:
        if not (part := [case for case in cases if case.is_held_out == is_held_out]):
            continue
        results = [judge(case, folder) for case in part]
        print("Held out" if is_held_out else "Used to write the rules", end="\n\n")
        print("| Job | Fault | Findings | Line | Estimate | Gain | Findings after the cure |")
        print("|---" * 7 + "|")
        for row, _ in results:
            print(f"| {' | '.join(row)} |")
        print()
        for name in dict.fromkeys(name for _, checks in results for name in checks):
            passed = [checks[name] for _, checks in results if name in checks]
            print(f"{name}: {sum(passed)} of {len(passed)}")
        print()
