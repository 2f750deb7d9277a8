"""`gputop doctor`: what works on this machine, what does not, and the fix."""

import argparse
import asyncio
import os
import shutil
import textwrap
from collections.abc import Iterator

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.base.units import format_count
from gputop.cli.output import print_json
from gputop.diagnose.doctor import check_machine, check_process
from gputop.diagnose.hang import GpuActivity, classify_activity
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.formats.files import check_writable, new_capture_path
from gputop.model.check import Check, CheckStatus
from gputop.model.snapshot import Severity, Snapshot
from gputop.profiler.host.stacks import read_process_states
from gputop.service.client import WarningCallback, connect

_SAMPLE_WINDOW_S = 0.5
_STATUS_LABELS = {
    CheckStatus.OK: "ok",
    CheckStatus.WARNING: "warn",
    CheckStatus.FAILED: "FAIL",
    CheckStatus.UNKNOWN: "?",
}


async def _take_snapshot(options: argparse.Namespace, warn: WarningCallback) -> Snapshot:
    async with connect(options.socket, interval_s=_SAMPLE_WINDOW_S, warn=warn) as client:
        client.subscribe(_SAMPLE_WINDOW_S)
        snapshot = await client.snapshot()
        return await client.snapshot() if options.process and not snapshot.error else snapshot


def _check_driver(snapshot: Snapshot) -> Iterator[Check]:
    if snapshot.error:
        yield Check.of("driver", snapshot.error)
        return
    versions = f"{snapshot.driver_version}, for CUDA up to {snapshot.cuda_version}"
    count = format_count(len(snapshot.gpus), "GPU")
    if any(gpu.source in ("nvml", None) for gpu in snapshot.gpus):
        yield Check("driver", CheckStatus.OK, f"Release {versions}, with {count}.")
    else:
        only = "Without NVIDIA's driver, only PyTorch can be captured: gputop run --kineto"
        yield Check("driver", CheckStatus.WARNING, f"{count} to watch. {only}")
    yield from (Check("driver", CheckStatus.FAILED, warning) for warning in snapshot.warnings)
    yield from (
        Check(f"GPU {gpu.index}", CheckStatus.FAILED, gpu.error)
        for gpu in snapshot.gpus
        if gpu.error
    )
    for gpu in snapshot.gpus:
        troubles = [alert.message for alert in gpu.alerts if alert.severity != Severity.INFO]
        yield from (Check(f"GPU {gpu.index}", CheckStatus.WARNING, trouble) for trouble in troubles)
    for note in dict.fromkeys(note for gpu in snapshot.gpus for note in gpu.notes):
        yield Check("figures", CheckStatus.UNKNOWN, note)


def _check_output_folder() -> Check:
    try:
        check_writable(path := new_capture_path(os.getpid()))
    except GputopError as error:
        return Check.of("output", error.failure)
    return Check("output", CheckStatus.OK, safe_text(f"Captures go to {path.parent}"))


def _check_activity(snapshot: Snapshot, pid: int) -> Check:
    shares = [process.sm_pct for process in snapshot.processes if process.pid == pid]
    load = classify_activity(snapshot, pid)
    if load is GpuActivity.BUSY:
        return Check(
            "activity", CheckStatus.UNKNOWN, "Its GPU is busy. Only a capture shows whether hung."
        )
    if load is GpuActivity.SPINNING:
        message = "Its GPU is busy with no memory traffic: tiny kernels, or a hung collective."
        stuck = replace(
            make_failure("gpu_stuck", pid=pid, waiting=""), processes=read_process_states([pid])
        )
        return Check("activity", CheckStatus.WARNING, message, stuck)
    if load is GpuActivity.WORKING or any(shares):
        return Check("activity", CheckStatus.OK, "It is running kernels.")
    if not shares or None in shares:
        return Check(
            "activity",
            CheckStatus.UNKNOWN,
            "The driver does not say whether it is running kernels.",
        )
    return Check.of(
        "activity",
        make_failure("no_kernels", pid=pid, window="the last second"),
        CheckStatus.WARNING,
    )


def _format_checks(checks: list[Check]) -> Iterator[str]:
    indent = " " * (8 + max(len(check.name) for check in checks))
    width = max(40, shutil.get_terminal_size().columns - len(indent) - 1)
    for check in checks:
        lines = []
        for line in f"{check.message}\n{check.error.fix if check.error else ''}".splitlines():
            # A command stays on one line, to be copied.
            commands = "gputop ", "sudo ", "pip ", "kill "
            whole = ": " in line and any(word in line for word in commands)
            lines += (
                [line]
                if whole
                else textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
            )
        lines += check.error.details() if check.error else []
        yield f"{_STATUS_LABELS[check.status]:<6}{check.name}".ljust(len(indent)) + lines[0]
        yield from (indent + line for line in lines[1:])


def run(options: argparse.Namespace) -> int:
    passed_over: list[Failure] = []
    snapshot = asyncio.run(_take_snapshot(options, passed_over.append))
    major = int(snapshot.cuda_version.partition(".")[0]) if snapshot.cuda_version else None
    checks = [*_check_driver(snapshot), *check_machine(major), _check_output_folder()]
    checks += (Check.of("collector", error, CheckStatus.WARNING) for error in passed_over)
    if pid := options.process:
        checks += (own := list(check_process(pid)))
        if own[0].status == CheckStatus.OK and not snapshot.error:
            checks.append(_check_activity(snapshot, pid))
    passed = all(check.status != CheckStatus.FAILED for check in checks)
    if options.json:
        print_json({"schema": 1, "ok": passed, "checks": checks})
    else:
        print("\n".join(_format_checks(checks)))
    return int(not passed)
