"""`gputop run`: starts a job so that it can be traced without ptrace."""

from argparse import REMAINDER, ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from gputop.cli.options import capture, common, values
from gputop.cli.options.common import UsageError
from gputop.cli.startup import fast_imports
from gputop.model.capture import DEFAULT_WINDOW_NS, MAX_WINDOW_NS, CaptureRoute, Recipe
from gputop.model.counters import Counting

_CAPTURE_FLAGS = ("delay_s", "duration_ns", "output", "force", "api", "json", "counters", "shapes")


class Options(common.CommandOptions, frozen=True, kw_only=True):
    program: list[str]
    print_env: str | None = None
    kineto: bool
    capture: bool
    delay_s: float = 0
    duration_ns: int
    output: Path | None = None
    force: bool
    api: bool
    recipe: Recipe
    counting: Counting | None = None

    @classmethod
    def from_args(cls, args: Namespace) -> "Options":
        program = args.program[1:] if args.program[:1] == ["--"] else args.program
        if args.print_env and (program or args.capture):
            raise UsageError("--print-env runs nothing, so it takes no command and no --capture")
        if args.kineto and (args.print_env or args.capture):
            raise UsageError(
                "--kineto only starts the job; then use gputop capture, or c on the screen"
            )
        if not args.print_env and not (program and program[0]):
            raise UsageError("name a command, as in: gputop run -- python train.py")
        counting = capture.build_counting(args)
        for dest in _CAPTURE_FLAGS:
            if getattr(args, dest) and not args.capture:
                raise UsageError(f"{common.flag_name(dest)} needs --capture")
        # Once a job is under way, counters follow the window, so that must end before the job does.
        default_ns = DEFAULT_WINDOW_NS if counting and args.delay_s else MAX_WINDOW_NS
        return common.build_struct(
            cls,
            args,
            program=program,
            duration_ns=args.duration_ns or default_ns,
            output=capture.parse_output(args.output),
            counting=counting,
            recipe=replace(capture.build_recipe(args), via=CaptureRoute.AGENT.value),
        )


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "gputop run [--no-lines] [--kineto | --capture [OPTIONS]] -- COMMAND...\n"
        "       gputop run [--no-lines] --print-env [FORM]"
    )
    add = parser.add_argument
    add("--print-env", nargs="?", const="shell", choices=("shell", "sbatch", "pod"),
        help="print the variables that do the same for any job, and run nothing")  # fmt: skip
    add("--kineto", action="store_true",
        help="for PyTorch: have captures go through it, with its operators")  # fmt: skip
    add("--capture", action="store_true",
        help="record from the first kernel; takes the options below")  # fmt: skip
    add("--delay", dest="delay_s", type=values.parse_delay, metavar="TIME",
        help="begin this long after the command starts")  # fmt: skip
    add("-d", "--duration", dest="duration_ns", type=values.parse_window_ns, metavar="TIME",
        help="how long to record (default: until it ends; at most 60s)")  # fmt: skip
    capture.add_save_flags(parser)
    capture.add_line_flags(parser)
    capture.add_counter_flags(parser)
    add("program", nargs=REMAINDER, metavar="COMMAND", help="the job, with its arguments")


def run(options: Options) -> int:
    with fast_imports():
        from gputop.cli.commands.run import launch

    if options.print_env:
        launch.print_variables(options, options.print_env)
        return 0
    environment = launch.prepare_environment(options)
    if not options.capture:
        return launch.exec_program(options, environment)
    from gputop.cli.commands.run.record import run_and_capture

    return run_and_capture(options, environment)
