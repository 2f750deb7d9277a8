"""Reports on finished captures, and on the files that they were saved in.

It is loaded before the attach, so it imports what needs numpy only when there is a trace.
"""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gputop.base.text import safe_text
from gputop.base.units import SECOND
from gputop.cli.options.common import CommandOptions
from gputop.cli.output.console import print_failure, print_json, print_note, print_wrapped_note
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure
from gputop.errors.warnings import DETACHED_NOTE
from gputop.linux.files import SavedFile
from gputop.model.capture import CaptureInfo, CaptureRoute, RawCapture
from gputop.model.report import Report
from gputop.present.ascii import to_ascii
from gputop.present.capture_text import suggest_longer_window

if TYPE_CHECKING:
    from gputop.store.captures import SaveResult

logger = logging.getLogger(__name__)


def host_flag(host: str | None) -> str:
    """Return what goes before the pid in a suggested command."""
    return f"--host {host} " if host else ""


def display_path(path: Path) -> str:
    """Return a path as it is shown, in text and in JSON."""
    return safe_text(os.path.abspath(path))


def format_moved(earlier: Path) -> str:
    return f"Moved the earlier capture to {display_path(earlier)}"


def format_saved(file: SavedFile) -> list[str]:
    moved = [format_moved(file.earlier)] if file.earlier else []
    return [*moved, f"Saved {display_path(file.path)}"]


def print_cupti_status(infos: list[CaptureInfo]) -> None:
    """Say whether CUPTI stayed, once for all the processes of which the same is true."""
    pids_by_status: dict[str, list[str]] = {}
    for info in infos:
        if info.cupti_attached is not None:
            pids_by_status.setdefault(info.lasting_cost or DETACHED_NOTE, []).append(str(info.pid))
    for status, pids in pids_by_status.items():
        print_wrapped_note(f"{', '.join(pids)}: {status}")


def _format_capture(info: CaptureInfo, report: Report, host: str | None) -> list[str]:
    from gputop.present.report.plain import format_brief_report

    hint = "Run the job for longer."
    if info.via or info.cupti_attached is not None:  # the process was still running
        longer_s = suggest_longer_window(info.end_ns - info.start_ns) / SECOND
        hint = f"For a longer window: gputop capture {host_flag(host)}{info.pid} -d {longer_s:.0f}s"
    title = f"{info.pid}  {info.command}"
    return [f"{host}  {title}" if host else title, *format_brief_report(info, report, hint)]


@dataclass
class CaptureResults:
    """What to print about each process, as JSON and as text."""

    host: str | None = None  # if it is not this one
    entries: list[dict[str, object]] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    errors: list[Failure] = field(default_factory=list)

    @classmethod
    def save_and_analyse(
        cls,
        outcomes: dict[int, RawCapture | Failure],
        paths: dict[int, Path],
        host: str | None = None,
        force: bool = False,
    ) -> "CaptureResults":
        """Save every trace, and only then analyse them, which takes more memory."""
        results = cls(host)
        failures = {pid: each for pid, each in outcomes.items() if isinstance(each, Failure)}
        if len(failures) == len(outcomes):
            for pid, failure in failures.items():
                results.add_entry({"pid": pid}, failure)
        else:
            from gputop.store.captures import save_all

            for pid, result in save_all(outcomes, paths, force=force).items():
                results.add(pid, result)
        return results

    def add_entry(self, entry: dict[str, object], error: Failure | None) -> None:
        if error:
            entry["error"] = error
            self.errors.append(error)
        self.entries.append(entry)

    def add(self, pid: int, result: "SaveResult") -> None:
        """Analyse a process's trace. `pid` is as it was asked for, and may be a thread's id."""
        from gputop.analysis.report import analyse

        entry: dict[str, object] = {"pid": pid}
        if result.trace is None:
            self.add_entry(entry, result.error)
            return
        info = result.trace.info
        error = result.error  # only the first is shown
        report = None
        lines = []
        try:
            report = analyse(result.trace)
            lines = _format_capture(info, report, self.host)
        except MemoryError as shortage:
            logger.debug("Cannot analyse the trace of process %d", pid, exc_info=True)
            error = error or failure_from_exception(shortage)
        if result.file:
            entry |= {
                "file": display_path(result.file.path),
                "earlier_file": display_path(result.file.earlier) if result.file.earlier else None,
                "report": report,
                "cupti_attached": info.cupti_attached,
                "lasting_cost": info.lasting_cost,
                "via": info.via or CaptureRoute.AGENT,
            }
            lines += format_saved(result.file)
        self.add_entry(entry, error or (info.counters.error if info.counters else None))
        if lines:
            self.texts.append("\n".join(lines))

    def show(self, options: CommandOptions, text_to_stderr: bool = False) -> int:
        """Print the results, and return the exit status."""
        if options.json:
            print_json({"captures": self.entries})
        else:
            text = "\n\n".join(map(to_ascii, self.texts) if options.ascii else self.texts)
            if text and text_to_stderr:
                print_note(text)
            elif text:
                print(text, flush=True)
            for error in self.errors:
                print_failure(error)
        return 1 if self.errors else 0
