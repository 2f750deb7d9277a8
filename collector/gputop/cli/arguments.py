"""The command line's grammar."""

import argparse
import re
from pathlib import Path

from gputop import __version__
from gputop.model.capture import DEFAULT_WINDOW_NS, LONGEST_WINDOW_NS, SHORTEST_WINDOW_NS
from gputop.model.units import SECOND
from gputop.service.protocol import LONGEST_INTERVAL_S, MOST_TARGETS, SHORTEST_INTERVAL_S

_TIME = re.compile(r"(\d+\.?\d*|\.\d+) ?(ms|s|m)?")
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, None: 1.0}


def _seconds(text: str, low: float, high: float) -> float:
    match = _TIME.fullmatch(text.strip())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 500ms, 2s or 1m")
    seconds = float(match[1]) * _SECONDS[match[2]]
    if not low <= seconds <= high:
        hint = "" if match[2] else "; a bare number is seconds"
        raise argparse.ArgumentTypeError(f"{text} is outside {low:g}s to {high:g}s{hint}")
    return seconds


def _interval(text: str) -> float:
    return _seconds(text, SHORTEST_INTERVAL_S, LONGEST_INTERVAL_S)


def _window_ns(text: str) -> int:
    return round(_seconds(text, SHORTEST_WINDOW_NS / SECOND, LONGEST_WINDOW_NS / SECOND) * SECOND)


def _positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 999999999")
    return int(text)


def _numbers(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,9}(, ?[0-9]{1,9})*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0,1")
    return [int(number) for number in text.split(",")]


def _file(text: str) -> Path:
    if text in ("", "-") or text.endswith("/"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a file's name, such as trace.json.gz")
    return Path(text)


def _add_monitor(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--version", action="version", version=f"gputop {__version__}")
    add("-i", "--interval", type=_interval, default=1.0, metavar="SECONDS",
        help="time between samples (default: 1)")  # fmt: skip
    add("-g", "--gpu", type=_numbers, action="extend", default=[], metavar="0,1",
        help="only these GPUs")  # fmt: skip
    add("-u", "--user", action="append", default=[], help="only this user's processes")
    add("-p", "--pid", type=_numbers, action="extend", default=[], help="only this process")
    add("--ascii", action="store_true", help="draw with ASCII only")
    add("--readonly", action="store_true", help="forbid captures")
    count = parser.add_mutually_exclusive_group().add_argument
    count("-1", "--once", action="store_true", help="print one sample and exit")
    count("-n", "--count", type=_positive, help="print this many samples and exit")
    add("--json", action="store_true", help="print one JSON object a line")
    add("--window", type=_interval, metavar="TIME",
        help="wait this long first, to fill the rates that need two samples")  # fmt: skip
    source = parser.add_mutually_exclusive_group().add_argument
    source("--socket", type=Path, metavar="PATH", help="use the collector that listens here")
    source("--demo", action="store_true", help="play a recording of real jobs; needs no GPU")


def _add_capture(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pids", nargs="*", type=_positive, metavar="PID", help="default: your only GPU process")
    add("-d", "--duration", type=_window_ns, default=DEFAULT_WINDOW_NS, metavar="TIME",
        help="how long to record (default: 500ms; at most 60s)")  # fmt: skip
    add("-o", "--output", type=_file, metavar="FILE",
        help="default: a new file in ~/.local/share/gputop/captures")  # fmt: skip
    # SUPPRESS keeps a flag that was given before the command's name.
    add("--ascii", action="store_true", default=argparse.SUPPRESS, help="print ASCII units")
    add("--json", action="store_true", default=argparse.SUPPRESS, help="print the report as JSON")
    add("--socket", type=Path, default=argparse.SUPPRESS, metavar="PATH",
        help="use the collector that listens here")  # fmt: skip


def _add_serve(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--socket", type=Path, default=argparse.SUPPRESS, metavar="PATH",
        help="default: where your other gputop commands look")  # fmt: skip
    add("-i", "--interval", type=_interval, default=argparse.SUPPRESS, metavar="SECONDS",
        help="time between samples, unless a client asks for less (default: 1)")  # fmt: skip


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="gputop",
        description="Watch GPUs and their processes. Press c on a running job to see its kernels.",
        allow_abbrev=False,
    )
    _add_monitor(parser)
    commands = parser.add_subparsers(dest="command", metavar="[COMMAND]")
    for name, add, summary in (
        ("capture", _add_capture, "trace a running job and save its kernel timeline"),
        ("serve", _add_serve, "run the collector alone, for several clients to share"),
    ):
        add(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    options = parser.parse_args(arguments)
    if options.command:
        for flag in ("gpu", "user", "pid", "readonly", "once", "count", "window", "demo"):
            if getattr(options, flag):
                parser.error(f"--{flag} does not go with {options.command}")
    if options.command == "capture" and len(options.pids) > MOST_TARGETS:
        parser.error(f"one capture takes at most {MOST_TARGETS} processes")
    return options
