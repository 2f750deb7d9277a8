"""`gputop capture --job`, or of several hosts: every rank in one window, into one folder."""

import argparse
import asyncio
import os
from contextlib import suppress
from pathlib import Path

from gputop.base.hostlist import natural
from gputop.base.units import counted
from gputop.cli.commands.capture.main import exit_in_order
from gputop.cli.commands.capture.progress import CostNotes, note_risks, stage_words
from gputop.cli.connect import wanted_by
from gputop.cli.output import note
from gputop.fleet.capture import Rank, Together
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import Following
from gputop.formats.multi_host import make_folder
from gputop.model.capture import ATTACHING, DRAINING, HELD, QUEUED, extent

_OF_ONE = DRAINING, QUEUED, HELD  # the other stages are every rank's
_IN_DOUBT = "CUPTI may stay loaded in the ranks, and slow them. gputop {flag} marks those."
_PATIENCE_S, _NAMED = 3.0, 5


async def _name_the_awaited(fleet: Fleet) -> None:
    """So that a host which is down does not look like a hang."""
    named: set[str] = set()
    while True:
        await asyncio.sleep(_PATIENCE_S)
        late = {
            place.host
            for place, host in fleet.hosts.items()
            if host.slow or not (host.snapshot or host.failure)
        }
        if new := sorted(late - named, key=natural):
            note(f"waiting for {', '.join(new[:_NAMED])}" + " and others" * (len(new) > _NAMED))
        named |= late


async def _capture(options: argparse.Namespace, stages: set[str], begun: list[Together]) -> None:
    """Fills `stages` with those that any rank has reached, and puts the capture in `begun`."""
    words = stage_words(f"recording for {extent(options.duration, options.recipe)}")
    costs = CostNotes()
    note_risks(options.recipe)

    def on_stage(rank: Rank) -> None:
        if rank.stage and rank.stage in words.keys() - stages:
            stages.add(rank.stage)
            costs.note(rank.stage)
            note(
                f"{rank.host}: {words[rank.stage]}" if rank.stage in _OF_ONE else words[rank.stage]
            )

    async with Fleet(wanted_by(options), Following()) as fleet:
        if fleet.hosts:
            note(f"reaching {counted(len({place.host for place in fleet.hosts}), 'host')}")
        naming = asyncio.create_task(_name_the_awaited(fleet))
        try:
            begun.append(together := Together(await fleet.settled()))
            await together.run(options.duration, options.recipe, options.api, on_stage)
        finally:
            naming.cancel()


def _save_and_show(together: Together, folder: Path, options: argparse.Namespace) -> int:
    from gputop.cli.commands.capture.multi_host_results import Gathered  # loads numpy

    return Gathered(together, folder, options).show()


def run(options: argparse.Namespace) -> int:
    exit_in_order()
    chosen: Path | None = options.output
    new = not (chosen and os.path.lexists(chosen))
    folder = make_folder(chosen, f"job{options.job}" if options.job else "hosts", options.force)
    stages: set[str] = set()
    begun: list[Together] = []
    try:
        asyncio.run(_capture(options, stages, begun))
    except (KeyboardInterrupt, SystemExit):
        if begun and begun[0].abandon():
            _save_and_show(begun[0], folder, options)
        if ATTACHING in stages:
            note(_IN_DOUBT.format(flag=f"--job {options.job}" if options.job else "--host"))
        raise
    else:
        return _save_and_show(begun[0], folder, options)
    finally:
        with suppress(OSError):
            if new:
                folder.rmdir()  # if nothing was saved
