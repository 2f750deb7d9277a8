"""Captures processes of one host."""

import asyncio
import importlib
from functools import cache
from pathlib import Path

from gputop.cli.commands.capture import Options
from gputop.cli.commands.capture.progress import StagePrinter, print_kineto_risks
from gputop.cli.commands.capture.targets import connect_to_host, resolve_targets
from gputop.cli.output.capture_results import CaptureResults, print_cupti_status
from gputop.cli.output.console import print_note
from gputop.cli.signals import unwind_on_exit_signals
from gputop.errors.failure import Failure
from gputop.kernels.kinds import compile_patterns
from gputop.model.capture import CaptureStage, RawCapture
from gputop.present.capture_text import detach_unknown_message, format_capture_length, hold_warning
from gputop.store.paths import check_writable, output_path


def _preload_analysis() -> None:
    for name in ("gputop.analysis.report", "gputop.present.report.plain", "gputop.store.captures"):
        importlib.import_module(name)
    compile_patterns()


@cache
def _start_preloading() -> None:
    """Load the analysis on a thread, once. An import that fails will fail again when needed."""
    asyncio.get_running_loop().run_in_executor(None, _preload_analysis)


def capture_processes(options: Options) -> int:
    """Capture, save and report. Return the exit status."""
    host = options.fleet.hosts[0] if options.fleet else None
    length = format_capture_length(options.duration_ns, options.recipe)
    stages = StagePrinter(f"recording for {length}")
    paths: dict[int, Path] = {}
    interrupt_messages: dict[int, str] = {}

    def on_stage(pid: int, stage: CaptureStage) -> None:
        stages.print(pid, stage)
        if stage == CaptureStage.ATTACHING:
            interrupt_messages[pid] = detach_unknown_message(pid, host)
        elif stage == CaptureStage.WARMING:
            message = f"{pid}: PyTorch finishes its trace all the same, which is dropped."
            interrupt_messages[pid] = message
        if stage in (CaptureStage.WARMING, CaptureStage.RECORDING):
            _start_preloading()  # while there is time to spare

    async def capture() -> dict[int, RawCapture | Failure]:
        """Name and check every file, and only then touch the jobs."""
        async with connect_to_host(options) as client:
            targets = await resolve_targets(client, options.pids)
            for target in targets:
                path = output_path(options.output, target.pid, len(targets) > 1, client.host)
                check_writable(path, options.force)
                paths[target.pid] = path
            if options.counting:
                print_note(hold_warning(options.counting))
            print_kineto_risks(options.recipe)
            return await client.capture(
                targets,
                options.duration_ns,
                on_stage,
                api=options.api,
                recipe=options.recipe,
                counting=options.counting,
            )

    unwind_on_exit_signals()
    try:
        outcomes = asyncio.run(capture())
    except (KeyboardInterrupt, SystemExit):
        for message in interrupt_messages.values():
            print_note(message)
        raise
    results = CaptureResults.save_and_analyse(outcomes, paths, host, options.force)
    if not options.demo:
        print_cupti_status([o.info for o in outcomes.values() if isinstance(o, RawCapture)])
    return results.show(options)
