"""The flags that name other hosts."""

import argparse
import re
from pathlib import Path

from msgspec.structs import replace

from gputop.base.hostlist import distinct, expand
from gputop.base.text import safe_text

_JOB = re.compile(r"[0-9]{1,10}([_+][0-9]{1,10})?")
_REMOTE = re.compile(r"[\w./~@+][\w./~@+ -]{0,1000}")  # safe to quote for any login shell
_FLAGS = "host", "job", "reach", "remote"
_LOCAL_ONLY = "socket", "demo", "dcgm"
_USUAL_ROUND_UP, _ROUND_UP_WAIT_S = 100, 600.0


def _hosts(text: str) -> list[str]:
    try:
        if hosts := expand(text):
            return hosts
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    raise argparse.ArgumentTypeError("it names no host")


def _hostfile(text: str) -> list[str]:
    from gputop.cli.output import note
    from gputop.fleet.hostfile import read_hosts

    counts: list[str] = []
    try:
        if hosts := read_hosts(Path(text), counts.append):
            if counts:
                note(
                    f"{safe_text(text)}: the number in {safe_text(counts[0][:80])} is read as a "
                    "count of slots. A port is written ssh://HOST:PORT."
                )
            return hosts
        cause = "it names no host"
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise argparse.ArgumentTypeError(f"{safe_text(text)}: {cause}")


FILE_TYPES = (_hostfile,)


def _job(text: str) -> str:
    if not _JOB.fullmatch(text) or not int(re.split("[_+]", text)[0]):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a job's id, such as 812 or 812_3")
    return text


def _remote(text: str) -> str:
    if not _REMOTE.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a path such as ~/venv/bin/gputop")
    return text


def add_to(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("other hosts", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add("--host", type=_hosts, action="extend", metavar="A,B",
        help="reach these through your ssh; ranges such as node[01-16] work")  # fmt: skip
    add("--hostfile", type=_hostfile, action="extend", dest="host", metavar="FILE",
        help="the same, from a file with a host a line")  # fmt: skip
    add("--job", type=_job, metavar="ID", help="the nodes and processes of this Slurm job")
    add("--reach", choices=("auto", "srun", "ssh"),
        help="how to get to a job's nodes (default: auto, which tries srun first)")  # fmt: skip
    add("--remote", type=_remote, metavar="PATH", help="the gputop to run on those hosts")


def _complete_capture(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    for flag, given in (
        ("a PID", options.pids),
        ("--live", options.live),
        ("--counters", options.counting),
    ):
        if given:
            parser.error(f"{flag} needs a single --host, and no --job")
    if options.recipe.iterations and not options.recipe.round_up:
        options.recipe = replace(options.recipe, round_up=_USUAL_ROUND_UP)


def complete(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Sets `many`: whether this is for a job or several hosts."""
    for flag in _FLAGS:
        setattr(options, flag, getattr(options, flag, None))
        if getattr(options, flag) and options.command not in (None, "capture"):
            parser.error(f"--{flag} does not go with {options.command}")
    try:
        options.host = distinct(options.host or ())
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
    for flag in _LOCAL_ONLY if options.job or options.host else ():
        if getattr(options, flag):
            parser.error(f"--{flag} is for this host, and goes with neither --host nor --job")
    if options.many and options.command == "capture":
        _complete_capture(parser, options)
    if options.recipe.round_up and "wait_s" not in options:
        options.recipe = replace(options.recipe, wait_s=_ROUND_UP_WAIT_S)
