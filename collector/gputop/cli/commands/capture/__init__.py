"""`gputop capture`: traces running jobs, saves each trace and reports on it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from gputop.cli.options import capture, common, values
from gputop.cli.options.common import UsageError
from gputop.cli.options.fleet import FleetOptions, add_fleet_flags, build_fleet
from gputop.cli.startup import fast_imports, import_asyncio_without_ssl
from gputop.model import capture as model
from gputop.model.counters import Counting

_MULTI_HOST_ROUND_UP = 100


class Options(common.CommandOptions, frozen=True, kw_only=True):
    pids: list[int]
    duration_ns: int
    live: bool
    count: int | None = None  # of live tables
    output: Path | None = None
    force: bool
    api: bool
    socket: Path | None = None
    fleet: FleetOptions | None = None
    recipe: model.Recipe
    counting: Counting | None = None

    @classmethod
    def from_args(cls, args: Namespace) -> "Options":
        fleet = build_fleet(args)
        is_multi_host = bool(fleet and fleet.is_multi_host)
        if args.iterations and args.duration_ns:
            raise UsageError("give -d or --iterations, not both")
        default_ns = model.DEFAULT_LIVE_WINDOW_NS if args.live else model.DEFAULT_WINDOW_NS
        recipe = capture.build_recipe(args, _MULTI_HOST_ROUND_UP if is_multi_host else None)
        options = common.build_struct(
            cls,
            args,
            duration_ns=args.duration_ns or default_ns,
            fleet=fleet,
            recipe=replace(recipe, whole_steps=not (args.duration_ns or args.iterations)),
            counting=capture.build_counting(args),
            output=capture.parse_output(args.output, is_folder=is_multi_host),
        )
        options._validate(is_multi_host)
        return options

    def _validate(self, is_multi_host: bool) -> None:
        if len(self.pids) > model.MAX_TARGETS:
            raise UsageError(f"one capture takes at most {model.MAX_TARGETS} processes")
        if self.live and self.recipe.needs_kineto:
            raise UsageError("--live needs the agent; PyTorch gives only whole traces")
        if self.live and self.recipe.detail_flags:
            raise UsageError(
                f"--live keeps only kernel totals, and takes no {self.recipe.detail_flags[0]}"
            )
        if self.counting and self.recipe.iterations:
            raise UsageError("--counters does not go with --iterations")
        if self.counting and (self.live or self.recipe.needs_kineto):
            raise UsageError(
                "--counters needs the agent, and goes with neither --live nor PyTorch's route"
            )
        as_recorded = self.recipe == model.Recipe(whole_steps=True)
        if self.demo and (self.counting or self.api or not (as_recorded or self.live)):
            raise UsageError("the demo's captures are recordings, so --demo takes no such option")
        if self.count and not self.live:
            raise UsageError("--count does not go with capture, except with --live")
        if self.live and (self.output or self.api):
            raise UsageError("--live keeps only kernel totals, so -o and --api do not go with it")
        if self.live and self.force:
            raise UsageError("--live saves nothing, so --force does not go with it")
        if self.live and self.duration_ns > model.MAX_LIVE_WINDOW_NS:
            raise UsageError("with --live, -d is the part of each second to record: at most 900ms")
        single_host_only = {"a PID": self.pids, "--live": self.live, "--counters": self.counting}
        for name, is_given in single_host_only.items():
            if is_given and is_multi_host:
                raise UsageError(f"{name} needs a single --host, and no --job")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pids", nargs="*", type=values.parse_positive_int, metavar="PID",
        help="default: your only GPU process")  # fmt: skip
    add("-d", "--duration", dest="duration_ns", type=values.parse_window_ns, metavar="TIME",
        help="how long to record "
             "(default: three steps, in 500ms to 10s; at most 60s)")  # fmt: skip
    add("--live", action="store_true",
        help="print the top kernels every second, from windows of -d (200ms)")  # fmt: skip
    add("-n", "--count", type=values.parse_positive_int,
        help="with --live, stop after this many seconds' tables")  # fmt: skip
    capture.add_save_flags(parser, "where to save it; across hosts, a folder")
    common.add_source_flags(parser)
    capture.add_counter_flags(parser)
    add_fleet_flags(parser)
    capture.add_recipe_flags(parser)


def run(options: Options) -> int:
    if options.fleet and options.fleet.is_multi_host:
        with fast_imports():
            from gputop.cli.commands.capture.multi_host import capture_hosts
        return capture_hosts(options.fleet, options)
    with fast_imports():
        import_asyncio_without_ssl()
        from gputop.cli.commands.capture.live import show_live_kernels
        from gputop.cli.commands.capture.single_host import capture_processes
    return show_live_kernels(options) if options.live else capture_processes(options)
