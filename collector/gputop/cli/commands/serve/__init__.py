"""`gputop serve`: runs the collector alone, for several clients to share."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path

from gputop.cli.commands.serve.dynolog_flags import translate_dynolog_flags
from gputop.cli.options import common, values
from gputop.cli.options.common import UsageError
from gputop.cli.startup import fast_imports, import_asyncio_without_ssl


class Options(common.ConfigOptions, frozen=True, kw_only=True):
    takes_unknown_flags = True  # dynolog's

    socket: Path | None = None
    private: bool
    owners_attach: bool
    prometheus: tuple[str, int] | None = None
    dyno_port: int | None = None
    dyno_remote: list[IPv4Network | IPv6Network]
    stdio: bool
    # Only dynolog's flags set these.
    embed_dcgm: bool
    dcgm_library: str | None = None
    json_interval_s: int | None = None  # the time between snapshots that are printed as JSON

    @classmethod
    def from_args(cls, args: Namespace) -> "Options":
        options = common.build_struct(cls, args, **translate_dynolog_flags(args))
        if options.stdio and (
            options.dyno_port or options.json_interval_s or options.owners_attach
        ):
            raise UsageError("--stdio serves one client, and nothing else")
        if options.stdio and options.prometheus:
            raise UsageError("--prometheus does not go with --stdio, which serves one client")
        if options.dyno_remote and not options.dyno_port:
            raise UsageError("--dyno-remote needs --dyno-port")
        if options.owners_attach and os.geteuid():
            raise UsageError("--owners-attach is for a collector that root runs")
        return options


def _parse_port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def _parse_address(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"(?:\[([^][\s]+)]|([\w.-]*)):([^:]*)", text)):
        examples = "127.0.0.1:9400, [::1]:9400, or :9400 for every address"
        raise ArgumentTypeError(f"{text!r} is not HOST:PORT, such as {examples}")
    return parts[1] or parts[2], _parse_port(parts[3])


def _parse_network(text: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(text, strict=False)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a network such as 10.0.0.0/24") from None


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Run by root, it serves every user. dynolog's flags work too: --enable_ipc_monitor, "
        "--port, --enable_gpu_monitor, --dcgm_lib_path, --use_JSON, --use_prometheus, --flagfile "
        "and the reporting intervals."
    )
    add = parser.add_argument
    add("--socket", type=Path, metavar="PATH",
        help="default: where your other gputop commands look")  # fmt: skip
    add("-i", "--interval", dest="interval_s", type=values.parse_interval, metavar="SECONDS",
        help="time between samples, unless a client asks for less (default: 1)")  # fmt: skip
    add("--dcgm", type=values.parse_dcgm_source, metavar="SOURCE", help=values.DCGM_HELP)
    add_sharing = parser.add_mutually_exclusive_group().add_argument
    add_sharing("--private", action="store_true", help="as root, keep the socket from other users")
    add_sharing("--owners-attach", action="store_true",
        help="as root, let users attach to their own jobs where Yama forbids it")  # fmt: skip
    add("--prometheus", type=_parse_address, metavar="HOST:PORT",
        help="serve /metrics there, to anybody; :9400 is every address")  # fmt: skip
    add("--dyno-port", type=_parse_port, metavar="PORT",
        help="answer dyno on loopback; it uses 1778")  # fmt: skip
    add("--dyno-remote", type=_parse_network, action="append", default=[], metavar="NETWORK",
        help="let anybody at these addresses trace every job with dyno")  # fmt: skip
    add("--stdio", action="store_true",
        help="serve one client on stdin and stdout, as --host has ssh do")  # fmt: skip
    common.add_config_flag(parser)


def run(options: Options) -> int:
    with fast_imports():
        import_asyncio_without_ssl()
        if options.stdio:
            from gputop.cli.commands.serve.stdio import serve
        else:
            from gputop.cli.commands.serve.main import serve
    return serve(options)
