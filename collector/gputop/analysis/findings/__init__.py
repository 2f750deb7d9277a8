"""Why the job is slow: the rules that look for faults, and their runner.

Every `@rule` in a module of this package is run. Nothing else lists them.
"""

import importlib
import pkgutil
from collections import defaultdict

from msgspec.structs import replace

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.findings.rule import Rule
from gputop.model.report import Finding


def discover_rules() -> dict[str, Rule]:
    """Return the rules by kind, in the order of their modules' names and then of their code."""
    rules: dict[str, Rule] = {}
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, Rule) and rules.setdefault(value.kind, value) is not value:
                raise ValueError(f"Two rules have the kind {value.kind}")
    return rules


RULES = discover_rules()


def run_rules(index: TraceIndex) -> list[Finding]:
    """Return one finding of each kind, for the GPU where it costs most, by the time at stake.

    Of equal stakes, those about the whole job come first; then they go by GPU, and then by rule.
    """
    gpus = index.events_by_device
    findings = [f for device in gpus for rule in RULES.values() if (f := rule(index, device))]
    findings.sort(key=lambda finding: (-finding.stake_us, RULES[finding.kind].per_gpu))
    by_kind = defaultdict(list)
    for finding in findings:
        by_kind[finding.kind].append(finding)
    result = []
    for worst, *others in by_kind.values():
        if len(gpus) > 1 and RULES[worst.kind].per_gpu:
            share = f"{1 + len(others)} of {len(gpus)} GPUs show this"
            where = f"These figures are of {worst.label}; {share}."
            worst = replace(worst, evidence=[*worst.evidence, where])
        result.append(worst)
    return result
