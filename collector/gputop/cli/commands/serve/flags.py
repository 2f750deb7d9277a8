"""The flags of `gputop serve`."""

import argparse
import ipaddress
import os
import re
from pathlib import Path

from gputop.cli.commands.serve import dynolog_flags
from gputop.cli.flags import times
from gputop.cli.flags.shared import CONFIG_HELP, DCGM_HELP, parse_dcgm_source


def _parse_port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def _parse_address(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"(?:\[([^][\s]+)]|([\w.-]*)):([^:]*)", text)):
        examples = "127.0.0.1:9400, [::1]:9400, or :9400 for every address"
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, such as {examples}")
    return parts[1] or parts[2], _parse_port(parts[3])


def _parse_network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a network such as 10.0.0.0/24") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Run by root, it serves every user. dynolog's flags work too: --enable_ipc_monitor, "
        "--port, --enable_gpu_monitor, --dcgm_lib_path, --use_JSON, --use_prometheus, --flagfile "
        "and the reporting intervals."
    )
    add = parser.add_argument
    add("--socket", type=Path, default=argparse.SUPPRESS, metavar="PATH",
        help="default: where your other gputop commands look")  # fmt: skip
    add("-i", "--interval", type=times.parse_interval, default=argparse.SUPPRESS, metavar="SECONDS",
        help="time between samples, unless a client asks for less (default: 1)")  # fmt: skip
    add(
        "--dcgm",
        type=parse_dcgm_source,
        default=argparse.SUPPRESS,
        metavar="SOURCE",
        help=DCGM_HELP,
    )
    sharing = parser.add_mutually_exclusive_group().add_argument
    sharing("--private", action="store_true", help="as root, keep the socket from other users")
    sharing("--owners-attach", action="store_true",
        help="as root, let users attach to their own jobs where Yama forbids it")  # fmt: skip
    add("--prometheus", type=_parse_address, metavar="HOST:PORT",
        help="serve /metrics there, to anybody; :9400 is every address")  # fmt: skip
    add(
        "--dyno-port",
        type=_parse_port,
        metavar="PORT",
        help="answer dyno on loopback; it uses 1778",
    )
    add("--dyno-remote", type=_parse_network, action="append", default=[], metavar="NETWORK",
        help="let anybody at these addresses trace every job with dyno")  # fmt: skip
    add("--stdio", action="store_true",
        help="serve one client on stdin and stdout, as --host has ssh do")  # fmt: skip
    add("--config", type=Path, default=argparse.SUPPRESS, metavar="FILE", help=CONFIG_HELP)


def resolve_options(
    parser: argparse.ArgumentParser, options: argparse.Namespace, others: list[str]
) -> None:
    try:
        dynolog_flags.apply_flags(others, options)
    except dynolog_flags.DynologFlagError as error:
        parser.error(str(error))
    if options.stdio and (options.dyno_port or options.report_s or options.owners_attach):
        parser.error("--stdio serves one client, and nothing else")
    if options.stdio and options.prometheus:
        parser.error("--prometheus does not go with --stdio, which serves one client")
    if options.dyno_remote and not options.dyno_port:
        parser.error("--dyno-remote needs --dyno-port")
    if options.owners_attach and os.geteuid():
        parser.error("--owners-attach is for a collector that root runs")
