"""Records the jobs on a real GPU, or scores what was recorded.

python -m benchmarks.findings record FOLDER [NAME...]
python -m benchmarks.findings score FOLDER [NAME...]
"""

import sys
from pathlib import Path

from benchmarks.findings.case import discover_cases
from benchmarks.findings.record import record
from benchmarks.findings.score import score


def main(action: str, folder: str, *names: str) -> None:
    cases = discover_cases()
    {"record": record, "score": score}[action](
        [cases[name] for name in names or cases], Path(folder)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
