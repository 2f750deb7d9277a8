"""`gputop serve`: runs the collector alone, to keep history and for several clients to share."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path

from gputop.cli.commands.serve.dynolog_flags import translate_dynolog_flags
from gputop.cli.options import common, values
from gputop.cli.options.common import UsageError
from gputop.cli.startup import fast_imports, import_asyncio_without_ssl

_KEEP_UNITS_S = {"h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_SIZE_UNITS = {"M": 1 << 20, "G": 1 << 30}


class Options(common.ConfigOptions, frozen=True, kw_only=True):
    takes_unknown_flags = True  # dynolog's

    socket: Path | None = None
    private: bool
    owners_attach: bool
    prometheus: tuple[str, int] | None = None
    dyno_port: int | None = None
    dyno_remote: list[IPv4Network | IPv6Network]
    stdio: bool
    keep_s: float | None = None  # 0 keeps no history
    max_size: int | None = None
    capture_on: str | None = None
    detach: bool
    stop: bool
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
        if options.stdio and (options.keep_s or options.max_size or options.capture_on):
            raise UsageError("--stdio serves one client, and keeps no history")
        if options.keep_s == 0 and (options.capture_on or options.max_size):
            raise UsageError("--capture-on and --max-size need the history that --keep 0 turns off")
        if options.detach and options.json_interval_s:
            raise UsageError("--use_JSON prints to the terminal, which --detach leaves")
        if options.dyno_remote and not options.dyno_port:
            raise UsageError("--dyno-remote needs --dyno-port")
        if options.owners_attach and os.geteuid():
            raise UsageError("--owners-attach is for a collector that root runs")
        return options


def _parse_keep(text: str) -> float:
    if text.strip() in ("0", "off"):
        return 0
    match = re.fullmatch(
        r"([0-9]{1,5}(?:\.[0-9]+)?) ?(h|hours?|d|days?|w|weeks?|y|years?)", text.strip()
    )
    if not match or (seconds := float(match[1]) * _KEEP_UNITS_S[match[2][0]]) < 3600:
        raise ArgumentTypeError(f"{text!r} is not a time of 1h or more, such as 12h, 14d or 1y")
    return seconds


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([MG])(i?B)?", text.strip(), re.IGNORECASE)
    if not match or (size := float(match[1]) * _SIZE_UNITS[match[2].upper()]) < 2 << 20:
        raise ArgumentTypeError(f"{text!r} is not a size of 2M or more, such as 500M or 2G")
    return int(size)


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
    add("--keep", dest="keep_s", type=_parse_keep, metavar="TIME",
        help="how long history lasts; 0 writes none (default: as before, or 14d)")  # fmt: skip
    add("--max-size", type=_parse_size, metavar="SIZE",
        help="the most that history takes on disk (default: as before, or 500M)")  # fmt: skip
    add("--capture-on", choices=("slowdown",),
        help="capture each job as it settles and as it slows, and store the diff")  # fmt: skip
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode("--detach", action="store_true", help="run in the background, also after you log out")
    add_mode("--stop", action="store_true", help="stop your running collector")
    add_mode("--stdio", action="store_true",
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
