"""`gputop capture --live`: prints a job's top kernels every second."""

import asyncio

from gputop.base.units import format_local_time, format_ns, format_rate
from gputop.cli.commands.capture import Options
from gputop.cli.commands.capture.progress import StagePrinter
from gputop.cli.commands.capture.targets import connect_to_host, resolve_targets
from gputop.cli.output.capture_results import print_cupti_status
from gputop.cli.output.console import print_failure, print_json, print_note, print_text
from gputop.cli.signals import handle_exit_signals, run_until_pipe_closes
from gputop.model.capture import CaptureInfo, CaptureTarget
from gputop.model.kernel_rates import LiveKernels
from gputop.present.capture_text import detach_unknown_message
from gputop.present.layout.align import align_columns
from gputop.present.units import format_share, format_us
from gputop.service.client import Client

_MAX_ROWS = 10


def _format_live_kernels(live: LiveKernels) -> str:
    clock = format_local_time(live.time)
    lines = [f"{clock}  {live.pid}  {format_rate(live.kernels_per_s)} kernels a second"]
    rows = [["SHARE", "CALLS/S", "MEAN", "KERNEL"]]
    for kernel in live.kernels[:_MAX_ROWS]:
        share = format_share(kernel.share_pct)
        mean = format_us(kernel.mean_us)
        rows.append([share, format_rate(kernel.calls_per_s), mean, kernel.name])
    if live.kernels:
        lines += align_columns(rows, [False, False, False, True])
    return "\n".join([*lines, *(f"! {warning}" for warning in live.warnings), ""])


class _LiveCapture:
    """Follows each process until it ends, the count is reached, or a signal comes."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._stops: dict[int, asyncio.Event] = {}
        self._signum: int | None = None

    def _interrupt(self, signum: int) -> None:
        """Stop in order, so as to say whether CUPTI was detached. A second signal exits at once."""
        if self._signum or not self._stops:
            raise SystemExit(128 + signum)
        self._signum = signum
        for stop in self._stops.values():
            stop.set()

    async def _follow(self, client: Client, target: CaptureTarget) -> bool:
        """Print one process's kernels, and return whether that ended with no failure."""
        options = self._options
        stop = self._stops[target.pid]
        shown = 0

        def show(live: LiveKernels) -> None:
            nonlocal shown
            if stop.is_set():
                return
            if options.json:
                print_json(live)
            else:
                print_text(_format_live_kernels(live), options.ascii)
            shown += 1
            if shown == options.count:
                stop.set()

        stages = StagePrinter(f"recording {format_ns(options.duration_ns)} of every second")
        try:
            outcomes = await client.live([target], options.duration_ns, show, stages.print, stop)
        except (asyncio.CancelledError, OSError):  # the reader has gone
            print_note(detach_unknown_message(target.pid, client.host))
            raise
        (outcome,) = outcomes.values()
        if isinstance(outcome, CaptureInfo):
            for warning in outcome.warnings:
                print_note(f"{outcome.pid}: {warning}")
            print_cupti_status([outcome])
            return True
        if options.json:
            print_json({"pid": target.pid, "error": outcome})
        else:
            print_failure(outcome)
        return False

    async def run(self) -> int:
        handle_exit_signals(self._interrupt)
        async with connect_to_host(self._options) as client:
            targets = await resolve_targets(client, self._options.pids)
            self._stops = {target.pid: asyncio.Event() for target in targets}
            succeeded = await asyncio.gather(*(self._follow(client, t) for t in targets))
        if self._signum:
            return 128 + self._signum
        return 0 if all(succeeded) else 1


def show_live_kernels(options: Options) -> int:
    return run_until_pipe_closes(_LiveCapture(options).run())
