"""Runs the doctor's checks, and prints them."""

import asyncio
import os
import shutil
import textwrap
from collections.abc import Iterator

from gputop.base.text import safe_text
from gputop.cli.commands.doctor import Options
from gputop.cli.output.console import print_json
from gputop.diagnose.doctor import check_machine, check_process
from gputop.diagnose.snapshot_checks import check_activity, check_gpus
from gputop.errors.failure import Failure, GputopError
from gputop.model.check import Check, CheckStatus
from gputop.model.snapshot import Snapshot
from gputop.service.client import connect
from gputop.store.paths import check_writable, new_capture_path

_SAMPLE_WINDOW_S = 0.5
_STATUS_LABELS = {
    CheckStatus.OK: "ok",
    CheckStatus.WARNING: "warn",
    CheckStatus.FAILED: "FAIL",
    CheckStatus.UNKNOWN: "?",
}
_COMMAND_WORDS = ("gputop ", "sudo ", "pip ", "kill ")


async def _take_snapshot(options: Options) -> tuple[Snapshot, list[Failure]]:
    """Return a snapshot, and why any collector was passed over."""
    warnings: list[Failure] = []
    async with connect(options.socket, interval_s=_SAMPLE_WINDOW_S, warn=warnings.append) as client:
        client.subscribe(_SAMPLE_WINDOW_S)
        snapshot = await client.snapshot()
        if options.target_pid and not snapshot.error:
            snapshot = await client.snapshot()  # its activity is a rate between two samples
    return snapshot, warnings


def _check_output_folder() -> Check:
    try:
        check_writable(path := new_capture_path(os.getpid()))
    except GputopError as error:
        return Check.from_failure("output", error.failure)
    return Check("output", CheckStatus.OK, safe_text(f"Captures go to {path.parent}"))


def _wrap(line: str, width: int) -> list[str]:
    """Break a line between words, unless it gives a command, which must stay whole to be copied."""
    if ": " in line and any(word in line for word in _COMMAND_WORDS):
        return [line]
    return textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)


def _format_checks(checks: list[Check]) -> Iterator[str]:
    indent = " " * (8 + max(len(check.name) for check in checks))
    width = max(40, shutil.get_terminal_size().columns - len(indent) - 1)
    for check in checks:
        text = f"{check.message}\n{check.error.fix if check.error else ''}"
        lines = [part for line in text.splitlines() for part in _wrap(line, width)]
        lines += check.error.details() if check.error else []
        yield f"{_STATUS_LABELS[check.status]:<6}{check.name}".ljust(len(indent)) + lines[0]
        yield from (indent + line for line in lines[1:])


def print_checks(options: Options) -> int:
    """Run and print every check. Return the exit status."""
    snapshot, warnings = asyncio.run(_take_snapshot(options))
    cuda_major = int(snapshot.cuda_version.partition(".")[0]) if snapshot.cuda_version else None
    checks = [*check_gpus(snapshot), *check_machine(cuda_major), _check_output_folder()]
    checks += [Check.from_failure("collector", error, CheckStatus.WARNING) for error in warnings]
    if pid := options.target_pid:
        process_checks = list(check_process(pid))
        checks += process_checks
        if process_checks[0].status == CheckStatus.OK and not snapshot.error:
            checks.append(check_activity(snapshot, pid))
    passed = all(check.status != CheckStatus.FAILED for check in checks)
    if options.json:
        print_json({"schema": 1, "ok": passed, "checks": checks})
    else:
        print("\n".join(_format_checks(checks)))
    return 0 if passed else 1
