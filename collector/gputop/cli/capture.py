"""`gputop capture`: trace running jobs, save each trace and report on it."""

import argparse
import asyncio
import os
import signal
from pathlib import Path
from typing import Any

from gputop.analysis.headline import headline, remarks
from gputop.cli.output import note, print_failure, print_json, table
from gputop.formats.files import check_writable, new_capture_path
from gputop.model.capture import ATTACHING, LASTING_COST, RECORDING, CaptureInfo, Target
from gputop.model.failure import Failure, GputopError
from gputop.model.report import Report
from gputop.model.text import safe_text
from gputop.model.units import counted, duration, share
from gputop.service.client import Captured, Client, connect

_KERNELS_SHOWN = 10


async def _only_process(client: Client) -> Target:
    client.subscribe(1.0)
    snapshot = await client.snapshot()
    if snapshot.error:
        raise GputopError(snapshot.error)
    local = {p.pid: p for p in snapshot.processes if p.start_ticks is not None}
    own = [process for process in local.values() if process.uid == os.geteuid()]
    # Root may trace anybody's job, but only by naming it.
    if len(own) == 1:
        return Target(own[0].pid, own[0].start_ticks)
    if not own:
        raise GputopError("no_process")
    choices = [f"  {process.pid}  {(process.command or '')[:100]}" for process in own]
    raise GputopError("several_processes", choices=choices)


def _output_path(chosen: Path | None, pid: int, several: bool) -> Path:
    if chosen is None:
        return new_capture_path(pid)
    if not several or chosen.is_dir():
        return chosen
    stem = chosen.name.removesuffix(".gz").removesuffix(".json")
    return chosen.with_name(f"{stem}.{pid}{chosen.name[len(stem) :]}")


async def _capture(options: argparse.Namespace) -> dict[int, tuple[Captured | Failure, Path]]:
    def show_stage(pid: int, stage: str) -> None:
        if stage == ATTACHING:
            note(f"{pid}: attaching")
        elif stage == RECORDING:
            note(f"{pid}: recording for {duration(options.duration)}")

    async with connect(options.socket) as client:
        targets = [Target(pid) for pid in dict.fromkeys(options.pids)]
        targets = targets or [await _only_process(client)]
        paths = {t.pid: _output_path(options.output, t.pid, len(targets) > 1) for t in targets}
        for path in paths.values():
            check_writable(path)
        results = await client.capture(targets, options.duration, show_stage)
    return {pid: (result, paths[pid]) for pid, result in results.items()}


def _as_text(info: CaptureInfo, report: Report) -> list[str]:
    rows = [["SHARE", "TOTAL", "CALLS", "MEAN", "KERNEL"]] + [
        [
            share(kernel.total_us, report.kernel_time_us),
            duration(kernel.total_us * 1000),
            f"{kernel.calls:,}",
            duration(kernel.mean_us * 1000),
            kernel.name,
        ]
        for kernel in report.kernels[:_KERNELS_SHOWN]
    ]
    lines = [f"{info.pid}  {info.command}", "  ".join(headline(info, report)), ""]
    lines += table(rows, [False, False, False, False, True])
    if (rest := len(report.kernels) - _KERNELS_SHOWN) > 0:
        lines.append(f"and {counted(rest, 'other kernel')}; --json lists all")
    return [*lines, "", *(f"! {remark}" for remark in remarks(report))]


def _conclude(captured: Captured, path: Path) -> tuple[dict[str, Any], list[str]]:
    """Save one capture. Gives its JSON entry and its text."""
    # These load numpy, which would otherwise delay the attach.
    from gputop.analysis.report import analyse
    from gputop.formats.writer import save
    from gputop.model.trace import Trace

    trace = Trace.from_chunks(captured.info, captured.chunks)
    report = analyse(trace)
    lines = _as_text(trace.info, report)
    try:
        save(trace, path)
    except GputopError as error:
        return {"error": error.failure}, lines
    file = safe_text(os.path.abspath(path))
    return {"file": file, "report": report}, [*lines, f"Saved {file}"]


def _exit_in_order(number: int, _: object) -> None:
    """Unwind, so that the job's tracing ends now and no partial file is left."""
    raise SystemExit(128 + number)


def run(options: argparse.Namespace) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _exit_in_order)
    entries: list[dict[str, Any]] = []
    texts = []
    for pid, (result, path) in asyncio.run(_capture(options)).items():
        if isinstance(result, Failure):
            entries.append({"pid": pid, "error": result})
        else:
            entry, lines = _conclude(result, path)
            entries.append({"pid": pid, **entry})
            texts.append("\n".join(lines))
    if texts:
        note(LASTING_COST)
    if options.json:
        print_json({"captures": entries})
    elif texts:
        text = "\n\n".join(texts)
        print(text.replace("µ", "u").replace("×", "x") if options.ascii else text, flush=True)
    errors = [entry["error"] for entry in entries if "error" in entry]
    for error in [] if options.json else errors:
        print_failure(error)
    return 1 if errors else 0
