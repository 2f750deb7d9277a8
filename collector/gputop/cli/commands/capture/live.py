"""`gputop capture --live`: a job's top kernels, every second."""

import argparse
import asyncio
import signal
import time
from collections import Counter

from gputop.base.units import format_ns, format_pct_of, format_rate
from gputop.cli.commands.capture.progress import make_stage_printer
from gputop.cli.commands.capture.results import MAX_KERNEL_ROWS, print_cupti_status, to_ascii
from gputop.cli.commands.capture.targets import resolve_targets
from gputop.cli.connect import connect_client
from gputop.cli.output import cancel_on_broken_pipe, print_failure, print_json, print_note
from gputop.errors.failure import Failure
from gputop.model.capture import CaptureInfo, CaptureTarget, detach_unknown_message
from gputop.model.kernel_rates import LiveKernels
from gputop.present.table import align_columns
from gputop.service.client import Client


def _format_live_kernels(live: LiveKernels) -> str:
    clock = time.strftime("%H:%M:%S", time.localtime(live.time))
    rows = [["SHARE", "CALLS/S", "MEAN", "KERNEL"]] + [
        [
            format_pct_of(k.share_pct, 100),
            format_rate(k.calls_per_s),
            format_ns(k.mean_us * 1000),
            k.name,
        ]
        for k in live.kernels[:MAX_KERNEL_ROWS]
    ]
    lines = [f"{clock}  {live.pid}  {format_rate(live.kernels_per_s)} kernels a second"]
    lines += align_columns(rows, [False, False, False, True]) if live.kernels else []
    return "\n".join([*lines, *(f"! {warning}" for warning in live.warnings), ""])


class _LiveCapture:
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

    async def _follow(self, client: Client, target: CaptureTarget) -> bool:
        options, stop = self._options, self._stops[target.pid]

        def show(live: LiveKernels) -> None:
            if stop.is_set():
                return
            if options.json:
                print_json(live)
            else:
                print(
                    to_ascii(_format_live_kernels(live))
                    if options.ascii
                    else _format_live_kernels(live),
                    flush=True,
                )
            self._shown[target.pid] += 1
            if self._shown[target.pid] == options.count:
                stop.set()

        on_stage = make_stage_printer(f"recording {format_ns(options.duration)} of every second")
        end: CaptureInfo | Failure
        try:
            (end,) = (await client.live([target], options.duration, show, on_stage, stop)).values()
        except (asyncio.CancelledError, OSError):  # the reader has gone
            print_note(detach_unknown_message(target.pid, client.host))
            raise
        if isinstance(end, CaptureInfo):
            for warning in end.warnings:
                print_note(f"{end.pid}: {warning}")
            print_cupti_status([end])
        elif options.json:
            print_json({"pid": target.pid, "error": end})
        else:
            print_failure(end)
        return isinstance(end, CaptureInfo)

    async def run(self) -> bool:
        cancel_on_broken_pipe()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._interrupt, number)
        async with connect_client(self._options) as client:
            targets = await resolve_targets(client, self._options.pids)
            self._stops = {target.pid: asyncio.Event() for target in targets}
            return all(await asyncio.gather(*(self._follow(client, t) for t in targets)))


def run(options: argparse.Namespace) -> int:
    watch = _LiveCapture(options)
    try:
        succeeded = asyncio.run(watch.run())
    except asyncio.CancelledError:
        raise BrokenPipeError from None
    return 128 + watch.signal if watch.signal else int(not succeeded)
