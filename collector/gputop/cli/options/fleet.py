"""The flags that name other hosts."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gputop.base.hostlist import expand_hostlist, unique_hosts
from gputop.base.text import safe_text
from gputop.cli.options.common import UsageError
from gputop.cli.output.console import print_note

if TYPE_CHECKING:
    from gputop.fleet.targets import HostSelection

_JOB_ID_PATTERN = re.compile(r"[0-9]{1,10}([_+][0-9]{1,10})?")
# Safe to quote for any login shell.
_REMOTE_PATH_PATTERN = re.compile(r"[\w./~@+][\w./~@+ -]{0,1000}")


class FleetOptions(msgspec.Struct, frozen=True):
    """The other hosts, or the Slurm job, that a command works on."""

    hosts: tuple[str, ...]
    job: str | None
    reach: str | None
    remote: str | None

    @property
    def is_multi_host(self) -> bool:
        return bool(self.job) or len(self.hosts) > 1

    def select_hosts(self, for_capture: bool = False) -> "HostSelection":
        from gputop.fleet.targets import HostSelection  # loads asyncio

        return HostSelection(self.hosts, self.job, self.reach, self.remote, for_capture)


def _parse_hosts(text: str) -> list[str]:
    try:
        if hosts := expand_hostlist(text):
            return hosts
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    raise ArgumentTypeError("it names no host")


def _read_hostfile(text: str) -> list[str]:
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
    raise ArgumentTypeError(f"{safe_text(text)}: {cause}")


def _parse_job_id(text: str) -> str:
    if not _JOB_ID_PATTERN.fullmatch(text) or not int(re.split("[_+]", text)[0]):
        raise ArgumentTypeError(f"{text[:80]!r} is not a job's id, such as 812 or 812_3")
    return text


def _parse_remote_path(text: str) -> str:
    if not _REMOTE_PATH_PATTERN.fullmatch(text):
        raise ArgumentTypeError(f"{text[:80]!r} is not a path such as ~/venv/bin/gputop")
    return text


def add_fleet_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("other hosts").add_argument
    add("--host", type=_parse_hosts, action="extend", metavar="A,B",
        help="reach these through your ssh; ranges such as node[01-16] work")  # fmt: skip
    add("--hostfile", type=_read_hostfile, action="extend", dest="host", metavar="FILE",
        help="the same, from a file with a host a line")  # fmt: skip
    add("--job", type=_parse_job_id, metavar="ID", help="the nodes and processes of this Slurm job")
    add("--reach", choices=("auto", "srun", "ssh"),
        help="how to get to a job's nodes (default: auto, which tries srun first)")  # fmt: skip
    add("--remote", type=_parse_remote_path, metavar="PATH",
        help="the gputop to run on those hosts")  # fmt: skip


def build_fleet(args: Namespace) -> FleetOptions | None:
    """Return the other hosts that the flags name, or None for this host."""
    try:
        hosts = tuple(unique_hosts(args.host or ()))
    except ValueError as error:
        raise UsageError(error) from None
    if args.job and hosts:
        raise UsageError("give --host or --job, not both")
    if args.reach and not args.job:
        raise UsageError("--reach needs --job")
    if not (args.job or hosts):
        if args.remote:
            raise UsageError("--remote needs --host or --job")
        return None
    for flag in ("socket", "demo", "dcgm"):
        if getattr(args, flag, None):
            raise UsageError(f"--{flag} is for this host, and goes with neither --host nor --job")
    return FleetOptions(hosts, args.job, args.reach, args.remote)
