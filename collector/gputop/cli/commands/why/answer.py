"""Asks this host or others for the verdict, and prints it."""

import asyncio
import shutil
import sys
import textwrap
from collections.abc import Iterator

from gputop.cli.commands.why import Options
from gputop.cli.output.console import print_failure, print_json, print_note, print_text
from gputop.model.sampling import SamplingOptions
from gputop.model.verdict import WhyReport
from gputop.present.layout.align import cut_to_width
from gputop.present.verdict import Line, Role, lay_out_report
from gputop.service.client import connect
from gputop.service.client.why import ask_why

_MAX_PROSE_WIDTH = 100


async def _ask(options: Options) -> WhyReport:
    has_told = False

    def on_wait() -> None:
        nonlocal has_told
        if not has_told:
            has_told = True
            print_note("Nothing moves. Watching for a few seconds more.")

    if not options.fleet:
        sampling = SamplingOptions(history=False)
        async with connect(
            options.socket, demo=options.demo, sampling=sampling, warn=print_failure
        ) as client:
            return await ask_why({"": client}, options.pids, on_wait=on_wait)
    from gputop.fleet.fleet import Fleet
    from gputop.fleet.host import WatchOptions

    async with Fleet(options.fleet.select_hosts(), WatchOptions()) as fleet:
        hosts = await fleet.wait_for_hosts()
        clients = {host.target.label: host.client_or_failure for host in hosts}
        jobs = {host.target.label: host.target.job for host in hosts}
        return await ask_why(clients, options.pids, jobs, on_wait)


def _format_line(line: Line, width: int, cut: bool) -> Iterator[str]:
    if not line.role.is_prose:
        yield cut_to_width(line.text, width if cut else None)
        return
    prose, colon, command = line.text.rpartition(": ")
    if line.role is not Role.ADVICE or not command.startswith(("gputop ", "sudo ", "kill ")):
        prose, colon, command = line.text, "", ""
    width = min(width, _MAX_PROSE_WIDTH)
    *parts, last = textwrap.wrap(prose + colon, width, break_on_hyphens=False) or [""]
    yield from parts
    fits = len(last) + len(command) < width
    yield from [f"{last} {command}".rstrip()] if fits or not command else [last, f"  {command}"]


def print_answer(options: Options) -> int:
    report = asyncio.run(_ask(options))
    if options.json:
        print_json(report)
        return 0
    width = max(40, shutil.get_terminal_size().columns)
    cut = sys.stdout.isatty() and not options.all
    lines = lay_out_report(report, options.all)
    print_text(
        "\n".join(p for line in lines for p in _format_line(line, width, cut)), options.ascii
    )
    return 0
