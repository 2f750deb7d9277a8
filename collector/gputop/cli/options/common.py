"""The base of every command's options, and the flags that most commands have."""

from argparse import ArgumentParser, Namespace, _MutuallyExclusiveGroup
from pathlib import Path
from typing import ClassVar, TypeVar

import msgspec

from gputop.cli.options import values

Struct = TypeVar("Struct", bound=msgspec.Struct)

TRACE_HELP = "a trace from gputop, PyTorch, JAX, Nsight Systems or ROCm, or a folder of ranks"
SOCKET_HELP = "use the collector that listens here"


class UsageError(Exception):
    """Flags that do not go together. The command exits with status 2."""


def flag_name(dest: str) -> str:
    """Return the flag that sets an attribute: `--wait` for `wait_s`."""
    return "--" + dest.removesuffix("_s").removesuffix("_ns").replace("_", "-")


def build_struct(kind: type[Struct], args: Namespace, **derived: object) -> Struct:
    """Fill each field from `derived`, else from the flag of its name, else with its default."""
    given = {name: getattr(args, name, None) for name in kind.__struct_fields__} | derived
    return kind(**{name: value for name, value in given.items() if value is not None})


class CommandOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What every command is told. Each command's `Options` adds its own flags."""

    takes_unknown_flags: ClassVar[bool] = False  # if so, they are in `args.unknown_flags`

    command: str
    json: bool = False
    ascii: bool = False
    verbose: bool = False
    demo: bool = False

    @classmethod
    def from_args(cls, args: Namespace) -> "CommandOptions":
        """Build the options from parsed flags. Raises UsageError."""
        return build_struct(cls, args)


class ConfigOptions(CommandOptions, frozen=True, kw_only=True):
    """The options that name the config file, or overrule it."""

    config: Path | None = None
    interval_s: float | None = None
    dcgm: str | None = None
    theme: str | None = None
    readonly: bool = False


def add_config_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="default: ~/.config/gputop/config.toml"
    )


def add_source_flags(parser: ArgumentParser) -> _MutuallyExclusiveGroup:
    """Add the flags that choose a collector. Other sources can be added to their group."""
    group = parser.add_mutually_exclusive_group()
    add = group.add_argument
    add("--socket", type=Path, metavar="PATH", help=SOCKET_HELP)
    add("--demo", action="store_true", help="use a made-up host with real traces; needs no GPU")
    return group


def add_format_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--ascii", action="store_true", help="print ASCII units")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def add_report_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="print every row, and names in full")
    add_format_flags(parser)


def add_trace_files(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=values.parse_trace_path, metavar="FILE", help=TRACE_HELP
    )
