"""The flags that say what a capture records, and where it is saved."""

from argparse import ArgumentParser, Namespace, _ActionsContainer
from pathlib import Path

from msgspec.structs import replace

from gputop.cli.options import common, values
from gputop.cli.options.common import UsageError
from gputop.model.capture import CaptureRoute, Recipe
from gputop.model.counters import DEFAULT_HOLD_S, METRIC_PRESETS, Counting

API_HELP = "record launch, copy and synchronise calls too, which slows a launch-bound job more"
_ROUND_UP_TIMEOUT_S = 600.0


def add_save_flags(parser: ArgumentParser, output_help: str = "where to save it") -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE",
        help=f"{output_help} (default: in ~/.local/share/gputop/captures)")  # fmt: skip
    add("--force", action="store_true", help="with -o, replace a file that is not a capture")
    add("--api", action="store_true", help=API_HELP)
    common.add_format_flags(parser)


def parse_output(text: str | None, is_folder: bool = False) -> Path | None:
    """Parse the value of -o. Other flags decide whether it names a file or a folder."""
    if text is None:
        return None
    if text in ("", "-") or (text.endswith("/") and not is_folder):
        name = "a folder's name" if is_folder else "a file's name, such as trace.json.gz"
        raise UsageError(f"argument -o/--output: {text!r} is not {name}")
    return Path(text)


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_counter_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "hardware counters", "They hold the job up, since each launch is measured alone."
    ).add_argument
    add("--counters", action="store_true",
        help="measure DRAM traffic and tensor work of the kernels that take most time")  # fmt: skip
    add("--metrics", type=_parse_names, action="extend", metavar="NAME,...",
        help=f"add {', '.join(METRIC_PRESETS)}, or any metric of CUPTI's")  # fmt: skip
    add("--kernel", metavar="REGEX", help="only kernels with this in their name")
    add("--hold", type=values.parse_delay, metavar="TIME",
        help="the most to hold the job up in all (default: 2s; 500ms to 30s)")  # fmt: skip


def build_counting(args: Namespace) -> Counting | None:
    if not args.counters:
        for flag in ("metrics", "kernel", "hold"):
            if getattr(args, flag) is not None:
                raise UsageError(f"--{flag} needs --counters")
        return None
    hold_s = DEFAULT_HOLD_S if args.hold is None else args.hold
    counting = Counting(tuple(dict.fromkeys(args.metrics or ())), args.kernel, hold_s)
    try:
        counting.check()
    except ValueError as error:
        raise UsageError(error) from None
    return counting


def add_line_flags(group: _ActionsContainer) -> None:
    add = group.add_argument
    add("--shapes", action="store_true", help="record operators' shapes and types, for TFLOP/s")
    add("--no-lines", dest="lines", action="store_false",
        help="record kernels alone, with no stacks or operators")  # fmt: skip


def add_recipe_flags(parser: ArgumentParser) -> None:
    add_line_flags(group := parser.add_argument_group("what a capture records"))
    add = group.add_argument
    add("--iterations", type=values.parse_positive_int, metavar="N",
        help="record this many optimizer steps")  # fmt: skip
    add("--wait", dest="wait_s", type=values.parse_delay, metavar="TIME",
        help="how long to wait for the job to poll, be free or step (default: 30s)")  # fmt: skip
    add = parser.add_argument_group(
        "captures through PyTorch",
        "For a job started with KINETO_USE_DAEMON=1 or gputop run --kineto.",
    ).add_argument
    add("--via", choices=[route.value for route in CaptureRoute],
        help="default: auto, which is kineto for such a job")  # fmt: skip
    add("--round-up", type=values.parse_positive_int, metavar="N",
        help="begin iterations at a multiple of N steps (default across hosts: 100)")  # fmt: skip
    add("--stacks", action="store_true", help="record Python calls")
    add("--flops", action="store_true", help="ask for operators' FLOP counts")
    add("--modules", action="store_true", help="ask for the module hierarchy")


def build_recipe(args: Namespace, default_round_up: int | None = None) -> Recipe:
    recipe = common.build_struct(Recipe, args)
    try:
        recipe.check()
    except ValueError as error:
        raise UsageError(error) from None
    if recipe.iterations and not recipe.round_up:
        recipe = replace(recipe, round_up=default_round_up)
    if recipe.round_up and args.wait_s is None:
        recipe = replace(recipe, wait_s=_ROUND_UP_TIMEOUT_S)
    return recipe
