"""`gputop capture`: trace running jobs, save each trace and report on it."""

import argparse
import asyncio
import signal
from pathlib import Path

from gputop.cli.output import note
from gputop.cli.results import Results, note_aftermath, output_path
from gputop.cli.targets import stage_notes, targets_of
from gputop.formats.files import check_writable
from gputop.model.capture import Captured, left_in_doubt
from gputop.model.failure import Failure
from gputop.model.units import duration
from gputop.service.client import connect


async def _capture(
    options: argparse.Namespace, paths: dict[int, Path]
) -> dict[int, Captured | Failure]:
    """Fills `paths` before it touches any job."""
    async with connect(options.socket) as client:
        targets = await targets_of(client, options.pids)
        paths |= {t.pid: output_path(options.output, t.pid, len(targets) > 1) for t in targets}
        for path in paths.values():
            check_writable(path)
        on_stage = stage_notes(f"recording for {duration(options.duration)}")
        return await client.capture(targets, options.duration, on_stage, api=options.api)


def _exit_in_order(number: int, _: object) -> None:
    """Unwind, so that the job's tracing ends now and no partial file is left."""
    raise SystemExit(128 + number)


def run(options: argparse.Namespace) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _exit_in_order)
    paths: dict[int, Path] = {}
    try:
        outcomes = asyncio.run(_capture(options, paths))
    except (KeyboardInterrupt, SystemExit):
        for pid in paths:
            note(left_in_doubt(pid))
        raise
    results = Results.saving(outcomes, paths)
    note_aftermath([o.info for o in outcomes.values() if isinstance(o, Captured)])
    return results.show(options.json, options.ascii)
