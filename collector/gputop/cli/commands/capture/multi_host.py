"""`gputop capture --job`, or of several hosts: every rank in one window, into one folder."""

import argparse
import asyncio
import os
from contextlib import suppress
from pathlib import Path

from gputop.base.hostlist import natural_sort_key
from gputop.base.units import format_count
from gputop.cli.commands.capture.main import install_exit_handlers
from gputop.cli.commands.capture.progress import CostWarner, print_kineto_risks, stage_messages
from gputop.cli.connect import host_selection
from gputop.cli.output import print_note
from gputop.fleet.capture import MultiHostCapture, RankCapture
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import WatchOptions
from gputop.formats.multi_host import prepare_job_folder
from gputop.model.capture import CaptureStage, format_capture_length

_PER_RANK_STAGES = (
    CaptureStage.DRAINING,
    CaptureStage.QUEUED,
    CaptureStage.HELD,
)  # the other stages are every rank's
_INTERRUPTED_WARNING = (
    "CUPTI may stay loaded in the ranks, and slow them. gputop {flag} marks those."
)
_SLOW_HOST_TIMEOUT_S, _MAX_HOSTS_LISTED = 3.0, 5


async def _report_slow_hosts(fleet: Fleet) -> None:
    """So that a host which is down does not look like a hang."""
    named: set[str] = set()
    while True:
        await asyncio.sleep(_SLOW_HOST_TIMEOUT_S)
        late = {
            place.host
            for place, host in fleet.hosts.items()
            if host.is_slow or not (host.snapshot or host.failure)
        }
        if new := sorted(late - named, key=natural_sort_key):
            print_note(
                f"waiting for {', '.join(new[:_MAX_HOSTS_LISTED])}"
                + " and others" * (len(new) > _MAX_HOSTS_LISTED)
            )
        named |= late


async def _capture(
    options: argparse.Namespace, stages: set[str], begun: list[MultiHostCapture]
) -> None:
    """Fills `stages` with those that any rank has reached, and puts the capture in `begun`."""
    words = stage_messages(
        f"recording for {format_capture_length(options.duration, options.recipe)}"
    )
    costs = CostWarner()
    print_kineto_risks(options.recipe)

    def on_stage(rank: RankCapture) -> None:
        if rank.stage and rank.stage in words.keys() - stages:
            stages.add(rank.stage)
            costs.note(rank.stage)
            print_note(
                f"{rank.host}: {words[rank.stage]}"
                if rank.stage in _PER_RANK_STAGES
                else words[rank.stage]
            )

    async with Fleet(host_selection(options), WatchOptions()) as fleet:
        if fleet.hosts:
            print_note(
                f"reaching {format_count(len({place.host for place in fleet.hosts}), 'host')}"
            )
        naming = asyncio.create_task(_report_slow_hosts(fleet))
        try:
            begun.append(together := MultiHostCapture(await fleet.wait_for_hosts()))
            await together.run(options.duration, options.recipe, options.api, on_stage)
        finally:
            naming.cancel()


def _save_and_show(together: MultiHostCapture, folder: Path, options: argparse.Namespace) -> int:
    from gputop.cli.commands.capture.multi_host_results import MultiHostResults  # loads numpy

    return MultiHostResults(together, folder, options).show()


def run(options: argparse.Namespace) -> int:
    install_exit_handlers()
    chosen: Path | None = options.output
    new = not (chosen and os.path.lexists(chosen))
    folder = prepare_job_folder(
        chosen, f"job{options.job}" if options.job else "hosts", options.force
    )
    stages: set[str] = set()
    begun: list[MultiHostCapture] = []
    try:
        asyncio.run(_capture(options, stages, begun))
    except (KeyboardInterrupt, SystemExit):
        if begun and begun[0].mark_interrupted():
            _save_and_show(begun[0], folder, options)
        if CaptureStage.ATTACHING in stages:
            print_note(
                _INTERRUPTED_WARNING.format(
                    flag=f"--job {options.job}" if options.job else "--host"
                )
            )
        raise
    else:
        return _save_and_show(begun[0], folder, options)
    finally:
        with suppress(OSError):
            if new:
                folder.rmdir()  # if nothing was saved
