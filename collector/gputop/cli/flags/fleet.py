"""The flags that name other hosts."""

import argparse
import re
from pathlib import Path

from msgspec.structs import replace

from gputop.base.hostlist import expand_hostlist, unique_hosts
from gputop.base.text import safe_text

_JOB_ID_PATTERN = re.compile(r"[0-9]{1,10}([_+][0-9]{1,10})?")
_REMOTE_PATH_PATTERN = re.compile(
    r"[\w./~@+][\w./~@+ -]{0,1000}"
)  # safe to quote for any login shell
_FLEET_FLAGS = "host", "job", "reach", "remote"
_LOCAL_ONLY_FLAGS = "socket", "demo", "dcgm"
_DEFAULT_ROUND_UP, _ROUND_UP_TIMEOUT_S = 100, 600.0


def _parse_hosts(text: str) -> list[str]:
    try:
        if hosts := expand_hostlist(text):
            return hosts
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    raise argparse.ArgumentTypeError("it names no host")


def _read_hostfile(text: str) -> list[str]:
    from gputop.cli.output import print_note
    from gputop.fleet.hostfile import read_hosts

    counts: list[str] = []
    try:
        if hosts := read_hosts(Path(text), counts.append):
            if counts:
                print_note(
                    f"{safe_text(text)}: the number in {safe_text(counts[0][:80])} is read as a "
                    "count of slots. A port is written ssh://HOST:PORT."
                )
            return hosts
        cause = "it names no host"
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise argparse.ArgumentTypeError(f"{safe_text(text)}: {cause}")


FILE_ARGUMENT_TYPES = (_read_hostfile,)


def _parse_job_id(text: str) -> str:
    if not _JOB_ID_PATTERN.fullmatch(text) or not int(re.split("[_+]", text)[0]):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a job's id, such as 812 or 812_3")
    return text


def _parse_remote_path(text: str) -> str:
    if not _REMOTE_PATH_PATTERN.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a path such as ~/venv/bin/gputop")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("other hosts", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add("--host", type=_parse_hosts, action="extend", metavar="A,B",
        help="reach these through your ssh; ranges such as node[01-16] work")  # fmt: skip
    add("--hostfile", type=_read_hostfile, action="extend", dest="host", metavar="FILE",
        help="the same, from a file with a host a line")  # fmt: skip
    add("--job", type=_parse_job_id, metavar="ID", help="the nodes and processes of this Slurm job")
    add("--reach", choices=("auto", "srun", "ssh"),
        help="how to get to a job's nodes (default: auto, which tries srun first)")  # fmt: skip
    add(
        "--remote", type=_parse_remote_path, metavar="PATH", help="the gputop to run on those hosts"
    )


def _resolve_capture_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    for flag, given in (
        ("a PID", options.pids),
        ("--live", options.live),
        ("--counters", options.counting),
    ):
        if given:
            parser.error(f"{flag} needs a single --host, and no --job")
    if options.recipe.iterations and not options.recipe.round_up:
        options.recipe = replace(options.recipe, round_up=_DEFAULT_ROUND_UP)


def resolve_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Sets `many`: whether this is for a job or several hosts."""
    for flag in _FLEET_FLAGS:
        setattr(options, flag, getattr(options, flag, None))
        if getattr(options, flag) and options.command not in (None, "capture"):
            parser.error(f"--{flag} does not go with {options.command}")
    try:
        options.host = unique_hosts(options.host or ())
    except ValueError as error:
        parser.error(str(error))
    options.many = bool(options.job or len(options.host) > 1)
    if options.job and options.host:
        parser.error("give --host or --job, not both")
    if options.reach and not options.job:
        parser.error("--reach needs --job")
    if options.remote and not (options.job or options.host):
        parser.error("--remote needs --host or --job")
    if options.replay and options.many:
        parser.error("--replay plays one host of a recording: name it with --host")
    for flag in _LOCAL_ONLY_FLAGS if options.job or options.host else ():
        if getattr(options, flag):
            parser.error(f"--{flag} is for this host, and goes with neither --host nor --job")
    if options.many and options.command == "capture":
        _resolve_capture_options(parser, options)
    if options.recipe.round_up and "wait_s" not in options:
        options.recipe = replace(options.recipe, wait_s=_ROUND_UP_TIMEOUT_S)
