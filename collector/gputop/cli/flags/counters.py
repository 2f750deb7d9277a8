"""The options that ask for hardware counters."""

import argparse

from gputop.cli.flags import times
from gputop.model.counters import DEFAULT_HOLD_S, METRIC_PRESETS, Counting


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "hardware counters", "They hold the job up, since each launch is measured alone."
    ).add_argument
    add("--counters", action="store_true",
        help="measure DRAM traffic and tensor work of the kernels that take most time")  # fmt: skip
    add("--metrics", type=_parse_names, action="extend", metavar="NAME,...",
        help=f"add {', '.join(METRIC_PRESETS)}, or any metric of CUPTI's")  # fmt: skip
    add("--kernel", metavar="REGEX", help="only kernels with this in their name")
    add("--hold", type=times.parse_delay, metavar="TIME",
        help="the most to hold the job up in all (default: 2s; 500ms to 30s)")  # fmt: skip


def build_counting(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Counting | None:
    if not options.counters:
        for flag in ("metrics", "kernel", "hold"):
            if getattr(options, flag) is not None:
                parser.error(f"--{flag} needs --counters")
        return None
    hold_s = DEFAULT_HOLD_S if options.hold is None else options.hold
    asked = Counting(tuple(dict.fromkeys(options.metrics or ())), options.kernel, hold_s)
    try:
        asked.check()
    except ValueError as error:
        parser.error(str(error))
    return asked
