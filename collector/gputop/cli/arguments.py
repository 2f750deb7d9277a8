"""The command line's grammar."""

import argparse
import re
import sys
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NoReturn

from gputop import __version__
from gputop.base.masking import mask_command
from gputop.cli.commands.serve import flags
from gputop.cli.flags import counters, fleet, times
from gputop.cli.flags.shared import CONFIG_HELP, DCGM_HELP, parse_dcgm_source
from gputop.cli.output import report_failure
from gputop.errors.failure import make_failure
from gputop.model.capture import (
    DEFAULT_LIVE_WINDOW_NS,
    DEFAULT_WINDOW_NS,
    MAX_LIVE_WINDOW_NS,
    MAX_TARGETS,
    MAX_WINDOW_NS,
    CaptureRoute,
    Recipe,
)
from gputop.model.config import THEMES

_API_HELP = "record launch, copy and synchronise calls too, which slows a launch-bound job more"
_MONITOR_ONLY_FLAGS = (
    *("gpu", "user", "pid", "readonly", "once", "count", "window", "demo"),
    *("csv", "replay", "speed", "dcgm", "theme"),
)
_MONITOR_FLAG_EXCEPTIONS = (("count", "capture"), ("dcgm", "serve"), ("theme", "view"))
_TRACE_HELP = "a trace from gputop, PyTorch, JAX, Nsight Systems or ROCm, or a folder of ranks"


class _MaskingParser(argparse.ArgumentParser):
    """Masks secrets in its errors, which may repeat the arguments meant for a job."""

    def error(self, message: str) -> NoReturn:
        super().error(mask_command(message))


class _JsonErrorParser(argparse.ArgumentParser):
    """Reports wrong usage as JSON."""

    def error(self, message: str) -> NoReturn:
        cause = mask_command(message)
        report_failure(make_failure("wrong_usage", cause=cause, command=self.prog), as_json=True)
        self.exit(2)


def _parse_positive_int(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 999999999")
    return int(text)


def _parse_int_list(text: str) -> list[int]:
    if text in _COMMANDS:
        raise argparse.ArgumentTypeError(f"does not go with {text}")
    if not re.fullmatch(r"[0-9]{1,9}(, ?[0-9]{1,9})*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0,1")
    return [int(number) for number in text.split(",")]


class _FlattenAction(argparse.Action):
    """Makes one list of `0,1`, `0 1` and a repeated flag."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        options: argparse.Namespace,
        lists: Any,
        flag: str | None = None,
    ) -> None:
        setattr(options, self.dest, [*getattr(options, self.dest), *chain(*lists)])


def _parse_output(text: str) -> str:
    """A file's name or a folder's, which the other flags decide."""
    return text


def _parse_speed(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)x?", text)
    if not match or not 0.125 <= float(match[1]) <= 1024:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0.125 to 1024")
    return float(match[1])


def _add_recipe_flags(parser: argparse.ArgumentParser) -> None:
    """Each is absent from the options unless it was given."""
    group = parser.add_argument_group(
        "captures through PyTorch",
        "For a job started with KINETO_USE_DAEMON=1 or gputop run --kineto.",
        argument_default=argparse.SUPPRESS,
    )
    add = group.add_argument
    add(
        "--via",
        choices=[route.value for route in CaptureRoute],
        help="default: auto, which is kineto for such a job",
    )
    add(
        "--iterations",
        type=_parse_positive_int,
        metavar="N",
        help="record this many optimizer steps",
    )
    add("--round-up", type=_parse_positive_int, metavar="N",
        help="begin them at a multiple of N steps (default across hosts: 100)")  # fmt: skip
    add("--shapes", action="store_true", help="record the shapes of operators' inputs")
    add("--stacks", action="store_true", help="record Python calls")
    add("--flops", action="store_true", help="ask for operators' FLOP counts")
    add("--modules", action="store_true", help="ask for the module hierarchy")
    add("--wait", dest="wait_s", type=times.parse_delay, metavar="TIME",
        help="how long to wait for the job to poll, be free or step (default: 30s)")  # fmt: skip


def _add_monitor_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--version", action="version", version=f"gputop {__version__}")
    add("-i", "--interval", type=times.parse_interval, metavar="SECONDS",
        help="time between samples (default: 1)")  # fmt: skip
    add("-g", "--gpu", type=_parse_int_list, nargs="+", action=_FlattenAction, default=[],
        help="only these GPUs, such as 0,1")  # fmt: skip
    add("-u", "--user", action="append", default=[], help="only this user's processes")
    add("-p", "--pid", type=_parse_int_list, nargs="+", action=_FlattenAction, default=[],
        help="only these processes")  # fmt: skip
    add("--ascii", action="store_true", help="draw with ASCII only")
    add("--readonly", action="store_true", help="forbid captures and signals")
    add("--api", action="store_true", help=f"in captures, {_API_HELP}")
    count = parser.add_mutually_exclusive_group().add_argument
    count("-1", "--once", action="store_true", help="print one sample and exit")
    count("-n", "--count", type=_parse_positive_int, help="print this many samples and exit")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print one JSON object a line")
    form("--csv", action="store_true", help="print a row for each GPU and sample")
    add("--window", type=times.parse_interval, metavar="TIME",
        help="wait this long first, to fill the rates that need two samples")  # fmt: skip
    source = parser.add_mutually_exclusive_group().add_argument
    source("--socket", type=Path, metavar="PATH", help="use the collector that listens here")
    source("--demo", action="store_true", help="play a recording of real jobs; needs no GPU")
    source("--replay", type=_parse_input_path, metavar="FILE", help="play what gputop --json saved")
    source("--dcgm", type=parse_dcgm_source, metavar="SOURCE", help=DCGM_HELP)
    add(
        "--speed",
        type=_parse_speed,
        metavar="FACTOR",
        help="with --replay: play this many times as fast",
    )
    add("--theme", choices=THEMES, help="default: auto, which follows COLORFGBG")
    add("--config", type=Path, metavar="FILE", help=CONFIG_HELP)
    fleet.add_arguments(parser)
    _add_recipe_flags(parser)


def _add_capture_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "pids",
        nargs="*",
        type=_parse_positive_int,
        metavar="PID",
        help="default: your only GPU process",
    )
    add("-d", "--duration", type=times.parse_window_ns, metavar="TIME",
        help="how long to record (default: 500ms; at most 60s)")  # fmt: skip
    add("--live", action="store_true",
        help="print the top kernels every second, from windows of -d (200ms)")  # fmt: skip
    add("-n", "--count", type=_parse_positive_int, default=argparse.SUPPRESS,
        help="with --live, stop after this many seconds' tables")  # fmt: skip
    _add_save_flags(parser, "where to save it; across hosts, a folder")
    _add_socket_flag(parser)
    counters.add_arguments(parser)
    fleet.add_arguments(parser)
    _add_recipe_flags(parser)


def _add_save_flags(parser: argparse.ArgumentParser, output: str = "where to save it") -> None:
    add = parser.add_argument
    add("-o", "--output", type=_parse_output, metavar="FILE",
        help=f"{output} (default: in ~/.local/share/gputop/captures)")  # fmt: skip
    add("--force", action="store_true", help="with -o, replace a file that is not a capture")
    # SUPPRESS keeps a flag that was given before the command's name.
    add("--api", action="store_true", default=argparse.SUPPRESS, help=_API_HELP)
    _add_format_flags(parser)


def _add_format_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--ascii", action="store_true", default=argparse.SUPPRESS, help="print ASCII units")
    add("--json", action="store_true", default=argparse.SUPPRESS, help="print the report as JSON")


def _add_socket_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--socket", type=Path, default=argparse.SUPPRESS, metavar="PATH",
        help="use the collector that listens here")  # fmt: skip


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "gputop run [--kineto | --capture [OPTIONS]] -- COMMAND...\n"
        "       gputop run --print-env [FORM]"
    )
    add = parser.add_argument
    add("--print-env", nargs="?", const="shell", choices=("shell", "sbatch", "pod"),
        help="print the variables that do the same for any job, and run nothing")  # fmt: skip
    add("--kineto", action="store_true",
        help="for PyTorch: have captures go through it, with its operators")  # fmt: skip
    add(
        "--capture",
        action="store_true",
        help="record from the first kernel; takes the options below",
    )
    add(
        "--delay",
        type=times.parse_delay,
        metavar="TIME",
        help="begin this long after the command starts",
    )
    add("-d", "--duration", type=times.parse_window_ns, metavar="TIME",
        help="how long to record (default: until it ends; at most 60s)")  # fmt: skip
    _add_save_flags(parser)
    counters.add_arguments(parser)
    add("program", nargs=argparse.REMAINDER, metavar="COMMAND", help="the job, with its arguments")


def _add_doctor_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "process", nargs="?", type=_parse_positive_int, metavar="PID", help="check this process too"
    )
    add("--json", action="store_true", default=argparse.SUPPRESS, help="print the checks as JSON")
    _add_socket_flag(parser)


def _add_captures_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", default=argparse.SUPPRESS, help="print the list as JSON")


def _add_completion_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"))


def _parse_input_path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("an empty name is not a file")
    return Path("/dev/stdin" if text == "-" else text)


FILE_ARGUMENT_TYPES = *fleet.FILE_ARGUMENT_TYPES, _parse_output, _parse_input_path


def _add_view_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=_parse_input_path, metavar="FILE", help=_TRACE_HELP)
    add("--ascii", action="store_true", default=argparse.SUPPRESS, help="draw with ASCII only")
    add("--theme", choices=THEMES, default=argparse.SUPPRESS, help="default: auto")
    add("--config", type=Path, default=argparse.SUPPRESS, metavar="FILE", help=CONFIG_HELP)


def _add_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=_parse_input_path, metavar="FILE", help=_TRACE_HELP
    )
    _add_text_report_flags(parser)


def _add_diff_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=_parse_input_path, metavar="BEFORE", help=_TRACE_HELP)
    parser.add_argument(
        "after", type=_parse_input_path, metavar="AFTER", help="the same, after the change"
    )
    _add_text_report_flags(parser)


def _add_text_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="print every row, and names in full")
    _add_format_flags(parser)


def _resolve_capture_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if len(options.pids) > MAX_TARGETS:
        parser.error(f"one capture takes at most {MAX_TARGETS} processes")
    if options.recipe.iterations and options.duration:
        parser.error("give -d or --iterations, not both")
    if options.live and options.recipe.needs_kineto:
        parser.error("--live needs the agent; PyTorch gives only whole traces")
    options.counting = counters.build_counting(parser, options)
    if options.counting and (options.live or options.recipe.needs_kineto):
        parser.error("--counters needs the agent, and goes with neither --live nor PyTorch's route")
    options.duration = options.duration or (
        DEFAULT_LIVE_WINDOW_NS if options.live else DEFAULT_WINDOW_NS
    )
    if options.count and not options.live:
        parser.error("--count does not go with capture, except with --live")
    if options.live and (options.output or options.api):
        parser.error("--live keeps only kernel totals, so -o and --api do not go with it")
    if options.live and options.force:
        parser.error("--live saves nothing, so --force does not go with it")
    if options.live and options.duration > MAX_LIVE_WINDOW_NS:
        parser.error("with --live, -d is the part of each second to record: at most 900ms")


def _resolve_run_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    options.program = options.program[options.program[:1] == ["--"] :]
    if options.print_env and (options.program or options.capture):
        parser.error("--print-env runs nothing, so it takes no command and no --capture")
    if options.kineto and (options.print_env or options.capture):
        parser.error("--kineto only starts the job; then use gputop capture, or c on the screen")
    if not options.print_env and not (options.program and options.program[0]):
        parser.error("name a command, as in: gputop run -- python train.py")
    options.counting = counters.build_counting(parser, options)
    for flag in ("delay", "duration", "output", "force", "api", "json", "counters"):
        if getattr(options, flag) and not options.capture:
            parser.error(f"--{flag} needs --capture")
    # Once a job is under way, counters follow the window, so that must end before the job does.
    usual_ns = DEFAULT_WINDOW_NS if options.counting and options.delay else MAX_WINDOW_NS
    options.delay, options.duration = options.delay or 0, options.duration or usual_ns


def _resolve_output_path(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    text = options.output
    if text in ("", "-") or (text.endswith("/") and not options.many):
        name = "a folder's name" if options.many else "a file's name, such as trace.json.gz"
        parser.error(f"argument -o/--output: {text!r} is not {name}")
    options.output = Path(text)


def _build_recipe(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Recipe:
    given = {key: getattr(options, key) for key in Recipe.__struct_fields__ if key in options}
    if given and options.command not in (None, "capture"):
        flag = next(iter(given)).removesuffix("_s").replace("_", "-")
        parser.error(f"--{flag} does not go with {options.command}")
    try:
        (recipe := Recipe(**given)).check()
    except ValueError as error:
        parser.error(str(error))
    return recipe


_COMMANDS = {
    "capture": (_add_capture_flags, "trace a running job and save its kernel timeline"),
    "view": (_add_view_flags, "open trace files in the timeline"),
    "report": (_add_report_flags, "say where a trace's time went, and why the job is slow"),
    "diff": (_add_diff_flags, "compare two traces, step for step"),
    "run": (
        _add_run_flags,
        "start a job so that it can be traced without ptrace, or trace it at once",
    ),
    "captures": (_add_captures_flags, "list the saved captures, and the space that they take"),
    "doctor": (_add_doctor_flags, "say what works here, what does not, and the fix"),
    "serve": (flags.add_arguments, "run the collector alone, for several clients to share"),
    "completion": (_add_completion_flags, "print a completion script for your shell"),
}


def build_parser(
    as_json: bool = False,
) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The parser, and that of each command."""
    kind: type[argparse.ArgumentParser] = _JsonErrorParser if as_json else _MaskingParser
    parser = kind(
        prog="gputop",
        description="Watch GPUs and their processes. Press c on a running job to see its kernels.",
        allow_abbrev=False,
    )
    _add_monitor_flags(parser)
    commands = parser.add_subparsers(dest="command", metavar="[COMMAND]")
    for name, (add, summary) in _COMMANDS.items():
        add(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return parser, commands.choices


def _asks_for_json(arguments: list[str]) -> bool:
    """Whether gputop itself, and not the job of `run`, is given --json. The rest may be wrong."""
    if "--json" not in (word.partition("=")[0] for word in arguments):
        return False
    top, commands = build_parser()
    parser = top
    for previous, word in pairwise(["", *arguments]):
        if word.partition("=")[0] in ("--json", "--"):
            return word != "--"
        flag = parser._option_string_actions.get(previous)
        if word.startswith("-") or (flag and flag.nargs != 0):
            continue
        if parser is commands["run"]:
            break
        if parser is top:
            parser = commands.get(word, top)
    return False


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser, commands = build_parser(_asks_for_json(arguments))
    options, others = parser.parse_known_args(arguments)
    if options.command == "serve":
        flags.resolve_options(commands["serve"], options, others)
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    options.recipe = _build_recipe(commands.get(options.command, parser), options)
    options.interval_given, options.interval = bool(options.interval), options.interval or 1.0
    for flag in _MONITOR_ONLY_FLAGS if options.command else ():
        if getattr(options, flag) and (flag, options.command) not in _MONITOR_FLAG_EXCEPTIONS:
            parser.error(f"--{flag} does not go with {options.command}")
    if options.speed and not options.replay:
        parser.error("--speed needs --replay")
    if options.replay and (options.window or options.interval_given):
        parser.error("a recording has its own interval; --speed plays it faster")
    if options.command == "view" and options.json:
        parser.error("--json does not go with view; use gputop report --json")
    if options.command == "capture":
        _resolve_capture_options(commands["capture"], options)
    elif options.command == "run":
        _resolve_run_options(commands["run"], options)
    fleet.resolve_options(commands.get(options.command, parser), options)
    if options.command in ("capture", "run") and options.output is not None:
        _resolve_output_path(commands[options.command], options)
    return options
