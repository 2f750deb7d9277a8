"""`gputop capture`: trace running jobs, save each trace and report on it."""

import argparse
import asyncio
import signal
import sys
from pathlib import Path

from gputop.cli.commands.capture.progress import note_risks, stage_notes
from gputop.cli.commands.capture.results import Results, load_analysis, note_aftermath, output_path
from gputop.cli.commands.capture.targets import targets_of
from gputop.cli.connect import client_for, other_host
from gputop.cli.output import note
from gputop.errors.failure import Failure
from gputop.formats.files import check_writable
from gputop.model.capture import ATTACHING, WARMING, Captured, extent, left_in_doubt


async def _capture(
    options: argparse.Namespace, paths: dict[int, Path], parting: dict[int, str]
) -> dict[int, Captured | Failure]:
    """Fills `paths` before it touches any job, and `parting` with what to say if interrupted."""
    async with client_for(options) as client:
        targets = await targets_of(client, options.pids)
        several = len(targets) > 1
        paths |= {t.pid: output_path(options.output, t.pid, several, client.host) for t in targets}
        for path in paths.values():
            check_writable(path, options.force)
        if options.counting:
            note(options.counting.warning)
        note_risks(options.recipe)
        notes = stage_notes(f"recording for {extent(options.duration, options.recipe)}")

        def on_stage(pid: int, stage: str) -> None:
            notes(pid, stage)
            if stage == ATTACHING:
                parting[pid] = left_in_doubt(pid, client.host)
            elif stage == WARMING:  # there is a second to spare
                parting[pid] = f"{pid}: PyTorch finishes its trace all the same, which is dropped."
                asyncio.get_running_loop().run_in_executor(None, load_analysis)

        return await client.capture(
            targets,
            options.duration,
            on_stage,
            api=options.api,
            recipe=options.recipe,
            counting=options.counting,
        )


def exit_in_order() -> None:
    """Have signals unwind, so that the job's tracing ends at once and no partial file is left."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))


def run(options: argparse.Namespace) -> int:
    exit_in_order()
    paths: dict[int, Path] = {}
    parting: dict[int, str] = {}
    try:
        outcomes = asyncio.run(_capture(options, paths, parting))
    except (KeyboardInterrupt, SystemExit):
        for words in parting.values():
            note(words)
        raise
    results = Results.saving(outcomes, paths, other_host(options), options.force)
    note_aftermath([o.info for o in outcomes.values() if isinstance(o, Captured)])
    return results.show(options.json, options.ascii)
