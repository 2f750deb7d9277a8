"""`gputop capture --live`: a job's top kernels, every second."""

import argparse
import asyncio
import signal
import time
from collections import Counter

from gputop.base.units import duration, rate, share
from gputop.cli.commands.capture.progress import stage_notes
from gputop.cli.commands.capture.results import KERNELS_SHOWN, in_ascii, note_aftermath
from gputop.cli.commands.capture.targets import targets_of
from gputop.cli.connect import client_for
from gputop.cli.output import end_with_reader, note, print_failure, print_json
from gputop.errors.failure import Failure
from gputop.model.capture import CaptureInfo, Target, left_in_doubt
from gputop.model.kernel_rates import LiveKernels
from gputop.present.table import table
from gputop.service.client import Client


def _as_text(live: LiveKernels) -> str:
    clock = time.strftime("%H:%M:%S", time.localtime(live.time))
    rows = [["SHARE", "CALLS/S", "MEAN", "KERNEL"]] + [
        [share(k.share_pct, 100), rate(k.calls_per_s), duration(k.mean_us * 1000), k.name]
        for k in live.kernels[:KERNELS_SHOWN]
    ]
    lines = [f"{clock}  {live.pid}  {rate(live.kernels_per_s)} kernels a second"]
    lines += table(rows, [False, False, False, True]) if live.kernels else []
    return "\n".join([*lines, *(f"! {warning}" for warning in live.warnings), ""])


class _Watch:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._stops: dict[int, asyncio.Event] = {}
        self._shown: Counter[int] = Counter()
        self.signal = 0

    def _interrupt(self, number: int) -> None:
        """In order, so that we can still say whether CUPTI was detached."""
        if self.signal or not self._stops:
            raise SystemExit(128 + number)
        self.signal = number
        for stop in self._stops.values():
            stop.set()

    async def _follow(self, client: Client, target: Target) -> bool:
        options, stop = self._options, self._stops[target.pid]

        def show(live: LiveKernels) -> None:
            if stop.is_set():
                return
            if options.json:
                print_json(live)
            else:
                print(in_ascii(_as_text(live)) if options.ascii else _as_text(live), flush=True)
            self._shown[target.pid] += 1
            if self._shown[target.pid] == options.count:
                stop.set()

        on_stage = stage_notes(f"recording {duration(options.duration)} of every second")
        end: CaptureInfo | Failure
        try:
            (end,) = (await client.live([target], options.duration, show, on_stage, stop)).values()
        except (asyncio.CancelledError, OSError):  # the reader has gone
            note(left_in_doubt(target.pid, client.host))
            raise
        if isinstance(end, CaptureInfo):
            for warning in end.warnings:
                note(f"{end.pid}: {warning}")
            note_aftermath([end])
        elif options.json:
            print_json({"pid": target.pid, "error": end})
        else:
            print_failure(end)
        return isinstance(end, CaptureInfo)

    async def run(self) -> bool:
        end_with_reader()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._interrupt, number)
        async with client_for(self._options) as client:
            targets = await targets_of(client, self._options.pids)
            self._stops = {target.pid: asyncio.Event() for target in targets}
            return all(await asyncio.gather(*(self._follow(client, t) for t in targets)))


def run(options: argparse.Namespace) -> int:
    watch = _Watch(options)
    try:
        succeeded = asyncio.run(watch.run())
    except asyncio.CancelledError:
        raise BrokenPipeError from None
    return 128 + watch.signal if watch.signal else int(not succeeded)
