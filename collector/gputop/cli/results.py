"""Saves finished captures and reports on them."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gputop.analysis.headline import headline, remarks
from gputop.cli.output import note, print_failure, print_json, table
from gputop.formats.files import new_capture_path
from gputop.model.capture import DETACHED, Captured, CaptureInfo
from gputop.model.failure import Failure, GputopError
from gputop.model.report import KernelTotal, Report
from gputop.model.text import safe_text
from gputop.model.units import counted, duration, share

if TYPE_CHECKING:
    from gputop.model.trace import Trace

KERNELS_SHOWN = 10
_OTHERS_SHOWN = 5


def output_path(chosen: Path | None, pid: int, several: bool) -> Path:
    if chosen is None:
        return new_capture_path(pid)
    if not several or chosen.is_dir():
        return chosen
    stem = chosen.name.removesuffix(".gz").removesuffix(".json")
    return chosen.with_name(f"{stem}.{pid}{chosen.name[len(stem) :]}")


def in_ascii(text: str) -> str:
    return text.replace("µ", "u").replace("×", "x")


def _totals(totals: list[KernelTotal], noun: str, most: int, whole_us: float | None) -> list[str]:
    rows = [["SHARE" if whole_us else "", "TOTAL", "CALLS", "MEAN", noun.upper()]] + [
        [
            share(total.total_us, whole_us) if whole_us else " " * 5,
            duration(total.total_us * 1000),
            f"{total.calls:,}",
            duration(total.mean_us * 1000),
            total.name,
        ]
        for total in totals[:most]
    ]
    lines = table(rows, [False, False, False, False, True])
    if (rest := len(totals) - most) > 0:
        lines.append(f"and {counted(rest, f'other {noun}')}; --json lists all")
    return [*lines, ""]


def _as_text(info: CaptureInfo, report: Report) -> list[str]:
    lines = [f"{info.pid}  {info.command}", "  ".join(headline(info, report)), ""]
    lines += _totals(report.kernels, "kernel", KERNELS_SHOWN, report.kernel_time_us)
    for totals, noun in ((report.api_calls, "driver call"), (report.ranges, "NVTX range")):
        lines += _totals(totals, noun, _OTHERS_SHOWN, None) if totals else []
    return lines + [f"! {remark}" for remark in remarks(report)]


def note_aftermath(infos: list[CaptureInfo]) -> None:
    """Say whether CUPTI stayed, once for all the processes of which the same is true."""
    pids: dict[str, list[str]] = {}
    for info in infos:
        if info.cupti_attached is not None:
            pids.setdefault(info.lasting_cost or DETACHED, []).append(str(info.pid))
    for text, alike in pids.items():
        note(f"{', '.join(alike)}: {text}")


@dataclass
class Results:
    entries: list[dict[str, Any]] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)

    def _add(self, pid: int, trace: "Trace", path: Path, base_ns: int) -> None:
        """`pid` is as it was asked for, and may be a thread's id."""
        from gputop.analysis.report import analyse
        from gputop.formats.writer import save

        info, report = trace.info, analyse(trace)
        lines = _as_text(info, report)
        try:
            save(trace, path, base_ns)
        except GputopError as error:
            self.entries.append({"pid": pid, "error": error.failure})
        else:
            file = safe_text(os.path.abspath(path))
            cost = {"cupti_attached": info.cupti_attached, "lasting_cost": info.lasting_cost}
            self.entries.append({"pid": pid, "file": file, "report": report, **cost})
            lines.append(f"Saved {file}")
        self.texts.append("\n".join(lines))

    @classmethod
    def saving(cls, outcomes: dict[int, Captured | Failure], paths: dict[int, Path]) -> "Results":
        # These load numpy, which would otherwise delay the attach.
        from gputop.formats.writer import base_time
        from gputop.model.trace import Trace

        traces = {
            pid: Trace.from_chunks(outcome.info, outcome.chunks)
            for pid, outcome in outcomes.items()
            if isinstance(outcome, Captured)
        }
        results, base_ns = cls(), base_time(*traces.values()) if traces else 0
        for pid, outcome in outcomes.items():
            if pid in traces:
                results._add(pid, traces[pid], paths[pid], base_ns)
            else:
                results.entries.append({"pid": pid, "error": outcome})
        return results

    def show(self, json: bool, ascii_only: bool, on_stderr: bool = False) -> int:
        """Gives the exit status."""
        text = "\n\n".join(self.texts)
        text = in_ascii(text) if ascii_only else text
        if json:
            print_json({"captures": self.entries})
        elif text and on_stderr:
            note(text)
        elif text:
            print(text, flush=True)
        errors = [entry["error"] for entry in self.entries if "error" in entry]
        for error in [] if json else errors:
            print_failure(error)
        return 1 if errors else 0
