"""Captures every rank of a Slurm job, or of several hosts, in one window and into one folder."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from gputop.base.hostlist import natural_sort_key
from gputop.base.units import format_count
from gputop.cli.commands.capture import Options
from gputop.cli.commands.capture.progress import StagePrinter, print_kineto_risks
from gputop.cli.options.fleet import FleetOptions
from gputop.cli.output.console import print_note
from gputop.cli.signals import unwind_on_exit_signals
from gputop.fleet.capture import MultiHostCapture, RankCapture
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import WatchOptions
from gputop.model.capture import CaptureStage
from gputop.present.capture_text import format_capture_length
from gputop.store.job_folder import prepare_job_folder

# Every rank passes through the other stages, so those are printed with no host.
_PER_RANK_STAGES = (CaptureStage.DRAINING, CaptureStage.QUEUED, CaptureStage.HELD)
_SLOW_HOST_TIMEOUT_S = 3.0
_MAX_HOSTS_LISTED = 5


async def _report_slow_hosts(fleet: Fleet) -> None:
    """Name the hosts that are still awaited, so that one that is down does not look like a hang."""
    reported: set[str] = set()
    while True:
        await asyncio.sleep(_SLOW_HOST_TIMEOUT_S)
        slow = {
            target.host
            for target, host in fleet.hosts.items()
            if host.is_slow or not (host.snapshot or host.failure)
        }
        if new := sorted(slow - reported, key=natural_sort_key):
            others = " and others" if len(new) > _MAX_HOSTS_LISTED else ""
            print_note(f"waiting for {', '.join(new[:_MAX_HOSTS_LISTED])}{others}")
        reported |= slow


class _Capture:
    """One run of the command, and what must still be known if it is interrupted."""

    def __init__(self, fleet: FleetOptions, options: Options) -> None:
        self._fleet = fleet
        self._options = options
        length = format_capture_length(options.duration_ns, options.recipe)
        self._printer = StagePrinter(f"recording for {length}")
        self.stages: set[CaptureStage] = set()  # that any rank has reached
        self.ranks = MultiHostCapture([])  # none until the hosts have answered

    def _on_stage(self, rank: RankCapture) -> None:
        if rank.stage and rank.stage not in self.stages:
            self.stages.add(rank.stage)
            self._printer.print(rank.host if rank.stage in _PER_RANK_STAGES else None, rank.stage)

    async def run(self) -> None:
        options = self._options
        print_kineto_risks(options.recipe)
        async with Fleet(self._fleet.select_hosts(for_capture=True), WatchOptions()) as fleet:
            if names := {target.host for target in fleet.hosts}:
                print_note(f"reaching {format_count(len(names), 'host')}")
            reporter = asyncio.create_task(_report_slow_hosts(fleet))
            try:
                self.ranks = MultiHostCapture(await fleet.wait_for_hosts())
                await self.ranks.run(
                    options.duration_ns, options.recipe, options.api, self._on_stage
                )
            finally:
                reporter.cancel()

    def save_and_show(self, folder: Path) -> int:
        from gputop.cli.commands.capture.multi_host_results import MultiHostResults  # loads numpy

        return MultiHostResults(self.ranks, folder, self._fleet.job, self._options).show()


def capture_hosts(fleet: FleetOptions, options: Options) -> int:
    """Capture, save and report. Return the exit status."""
    unwind_on_exit_signals()
    folder_is_new = not (options.output and os.path.lexists(options.output))
    default_name = f"job{fleet.job}" if fleet.job else "hosts"
    folder = prepare_job_folder(options.output, default_name, options.force)
    capture = _Capture(fleet, options)
    try:
        asyncio.run(capture.run())
    except (KeyboardInterrupt, SystemExit):
        if capture.ranks.mark_interrupted():
            capture.save_and_show(folder)
        if CaptureStage.ATTACHING in capture.stages:
            command = f"gputop --job {fleet.job}" if fleet.job else "gputop --host"
            print_note(f"CUPTI may stay loaded in the ranks, and slow them. {command} marks those.")
        raise
    else:
        return capture.save_and_show(folder)
    finally:
        if folder_is_new:
            with suppress(OSError):  # it is not empty, because something was saved
                folder.rmdir()
