"""`gputop capture`: trace running jobs, save each trace and report on it."""

import argparse
import asyncio
import signal
import sys
from pathlib import Path

from gputop.cli.commands.capture.progress import make_stage_printer, print_kineto_risks
from gputop.cli.commands.capture.results import (
    CaptureResults,
    output_path,
    preload_analysis,
    print_cupti_status,
)
from gputop.cli.commands.capture.targets import resolve_targets
from gputop.cli.connect import connect_client, remote_host
from gputop.cli.output import print_note
from gputop.errors.failure import Failure
from gputop.formats.files import check_writable
from gputop.model.capture import (
    CaptureStage,
    RawCapture,
    detach_unknown_message,
    format_capture_length,
)


async def _capture(
    options: argparse.Namespace, paths: dict[int, Path], parting: dict[int, str]
) -> dict[int, RawCapture | Failure]:
    """Fills `paths` before it touches any job, and `parting` with what to say if interrupted."""
    async with connect_client(options) as client:
        targets = await resolve_targets(client, options.pids)
        several = len(targets) > 1
        paths |= {t.pid: output_path(options.output, t.pid, several, client.host) for t in targets}
        for path in paths.values():
            check_writable(path, options.force)
        if options.counting:
            print_note(options.counting.warning)
        print_kineto_risks(options.recipe)
        notes = make_stage_printer(
            f"recording for {format_capture_length(options.duration, options.recipe)}"
        )

        def on_stage(pid: int, stage: CaptureStage) -> None:
            notes(pid, stage)
            if stage == CaptureStage.ATTACHING:
                parting[pid] = detach_unknown_message(pid, client.host)
            elif stage == CaptureStage.WARMING:  # there is a second to spare
                parting[pid] = f"{pid}: PyTorch finishes its trace all the same, which is dropped."
                asyncio.get_running_loop().run_in_executor(None, preload_analysis)

        return await client.capture(
            targets,
            options.duration,
            on_stage,
            api=options.api,
            recipe=options.recipe,
            counting=options.counting,
        )


def install_exit_handlers() -> None:
    """Have signals unwind, so that the job's tracing ends at once and no partial file is left."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))


def run(options: argparse.Namespace) -> int:
    install_exit_handlers()
    paths: dict[int, Path] = {}
    parting: dict[int, str] = {}
    try:
        outcomes = asyncio.run(_capture(options, paths, parting))
    except (KeyboardInterrupt, SystemExit):
        for words in parting.values():
            print_note(words)
        raise
    results = CaptureResults.saving(outcomes, paths, remote_host(options), options.force)
    print_cupti_status([o.info for o in outcomes.values() if isinstance(o, RawCapture)])
    return results.show(options.json, options.ascii)
