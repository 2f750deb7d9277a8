"""Saves finished captures and reports on them."""

import importlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gputop.base.text import safe_text
from gputop.base.units import SECOND
from gputop.cli.commands.capture.targets import host_flag
from gputop.cli.output import print_failure, print_json, print_note, print_wrapped_note
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, GputopError
from gputop.formats.files import SavedFile, new_capture_path
from gputop.model.capture import (
    DETACHED_NOTE,
    CaptureInfo,
    CaptureRoute,
    RawCapture,
    suggest_longer_window,
)
from gputop.model.multi_host import capture_file_stem
from gputop.model.report import Report
from gputop.present.report.headline import headline_facts

if TYPE_CHECKING:
    from gputop.model.trace import Trace

MAX_KERNEL_ROWS = 10
_MAX_OTHER_ROWS = 5
_ASCII_TRANSLATION = str.maketrans("µ×·─│└", "ux.-|+")


def output_path(chosen: Path | None, pid: int, several: bool, host: str | None = None) -> Path:
    if chosen is None:
        return new_capture_path(capture_file_stem(host, pid))
    if not several or chosen.is_dir():
        return chosen
    stem = chosen.name.removesuffix(".gz").removesuffix(".json")
    return chosen.with_name(f"{stem}.{pid}{chosen.name[len(stem) :]}")


def to_ascii(text: str) -> str:
    return text.translate(_ASCII_TRANSLATION).replace("±", "+-").replace("→", "->")


def preload_analysis() -> None:
    for name in ("analysis.report", "present.text", "store.captures"):
        importlib.import_module(f"gputop.{name}")


def _format_capture(info: CaptureInfo, report: Report, host: str | None) -> list[str]:
    # These load numpy, which would otherwise delay the attach.
    from gputop.present.report.counters import counter_blocks
    from gputop.present.report.paragraphs import text_blocks
    from gputop.present.report.tables import kernel_tables, operator_table, totals_table
    from gputop.present.text import (
        FLOPS_HINT,
        MAX_COUNTER_ROWS,
        format_blocks,
        format_tables,
        format_text_blocks,
    )

    calls = ("Runtime calls", "RUNTIME CALL") if info.via else ("Driver calls", "DRIVER CALL")
    ranges = ("Annotations", "ANNOTATION") if info.via else ("NVTX ranges", "NVTX RANGE")
    others = [
        operator_table(report),
        totals_table(*calls, report.api_calls),
        totals_table(*ranges, report.ranges),
    ]
    longer = suggest_longer_window(info.end_ns - info.start_ns) / SECOND
    more = f"For a longer window: gputop capture {host_flag(host)}{info.pid} -d {longer:.0f}s"
    more = more if info.via or info.cupti_attached is not None else "Run the job for longer."
    return [
        f"{host}  " * bool(host) + f"{info.pid}  {info.command}",
        "  ".join(headline_facts(info, report)),
        "",
        *format_tables(kernel_tables(report), MAX_KERNEL_ROWS, "--json lists all"),
        *format_tables(others, _MAX_OTHER_ROWS, "--json lists all"),
        *format_text_blocks(text_blocks(report, more)),
        *format_blocks(
            counter_blocks(report, FLOPS_HINT, False), MAX_COUNTER_ROWS, "--json lists all"
        ),
    ]


def print_cupti_status(infos: list[CaptureInfo]) -> None:
    """Say whether CUPTI stayed, once for all the processes of which the same is true."""
    pids: dict[str, list[str]] = {}
    for info in infos:
        if info.cupti_attached is not None:
            pids.setdefault(info.lasting_cost or DETACHED_NOTE, []).append(str(info.pid))
    for text, alike in pids.items():
        print_wrapped_note(f"{', '.join(alike)}: {text}")


def display_path(path: Path) -> str:
    """A path as it is shown, in text and in JSON."""
    return safe_text(os.path.abspath(path))


def format_moved(earlier: Path) -> str:
    return f"Moved the earlier capture to {display_path(earlier)}"


def format_saved(saved: SavedFile) -> list[str]:
    moved = [format_moved(saved.earlier)] if saved.earlier else []
    return [*moved, f"Saved {display_path(saved.path)}"]


def try_save_capture(
    captured: RawCapture, trace: "Trace", path: Path, base_ns: int, force: bool
) -> SavedFile | Failure:
    from gputop.store.captures import save_capture_with_fallback

    try:
        return save_capture_with_fallback(captured, trace, path, base_ns, force)
    except (GputopError, MemoryError) as error:
        return failure_from_exception(error)


@dataclass
class CaptureResults:
    entries: list[dict[str, Any]] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    host: str | None = None  # if it is another

    def add_failure(self, pid: int, error: Failure) -> None:
        self.entries.append({"pid": pid, "error": error})

    def add(self, pid: int, trace: "Trace", saved: SavedFile | Failure) -> None:
        """Report on a trace. `pid` is as it was asked for, and may be a thread's id."""
        from gputop.analysis.report import analyse

        info, report, lines = trace.info, None, []
        errors = [saved if isinstance(saved, Failure) else saved.error]
        try:
            lines = _format_capture(info, report := analyse(trace), self.host)
        except MemoryError as error:
            errors.append(failure_from_exception(error))
        errors.append(info.counters.error if info.counters else None)
        entry: dict[str, Any] = {"pid": pid}
        if isinstance(saved, SavedFile):
            entry |= {
                "file": display_path(saved.path),
                "earlier_file": saved.earlier and display_path(saved.earlier),
                "report": report,
                "cupti_attached": info.cupti_attached,
                "lasting_cost": info.lasting_cost,
                "via": info.via or CaptureRoute.AGENT,
            }
            lines += format_saved(saved)
        if first_error := next(filter(None, errors), None):
            entry["error"] = first_error
        self.entries.append(entry)
        self.texts += ["\n".join(lines)] if lines else []

    @classmethod
    def saving(
        cls,
        outcomes: dict[int, RawCapture | Failure],
        paths: dict[int, Path],
        host: str | None = None,
        force: bool = False,
    ) -> "CaptureResults":
        """Save every trace, and only then analyse them, which takes more memory."""
        if not any(isinstance(outcome, RawCapture) for outcome in outcomes.values()):
            return cls([{"pid": pid, "error": error} for pid, error in outcomes.items()])
        # These load numpy, which would otherwise delay the attach.
        from gputop.formats.chrome.writer import base_time_ns
        from gputop.store.captures import parse_capture

        traces: dict[int, Trace] = {}
        outcomes = dict(outcomes)
        for pid, outcome in outcomes.items():
            try:
                traces |= {pid: parse_capture(outcome)} if isinstance(outcome, RawCapture) else {}
            except (GputopError, MemoryError) as error:
                outcomes[pid] = failure_from_exception(error)
        results, base_ns = cls(host=host), base_time_ns(*traces.values()) if traces else 0
        saves = {
            pid: try_save_capture(outcome, traces[pid], paths[pid], base_ns, force)
            for pid, outcome in outcomes.items()
            if isinstance(outcome, RawCapture)
        }
        for pid, outcome in outcomes.items():
            if isinstance(outcome, RawCapture):
                results.add(pid, traces[pid], saves[pid])
            else:
                results.add_failure(pid, outcome)
        return results

    def show(self, json: bool, ascii_only: bool, on_stderr: bool = False) -> int:
        """Gives the exit status."""
        text = "\n\n".join(self.texts)
        text = to_ascii(text) if ascii_only else text
        if json:
            print_json({"captures": self.entries})
        elif text and on_stderr:
            print_note(text)
        elif text:
            print(text, flush=True)
        errors = [entry["error"] for entry in self.entries if "error" in entry]
        for error in [] if json else errors:
            print_failure(error)
        return 1 if errors else 0
