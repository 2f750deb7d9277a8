"""The `gputop` command."""

import argparse
import importlib
import os
import signal
import sys

from gputop.cli import stdout
from gputop.cli.arguments import parse_arguments
from gputop.cli.output import is_stdout_utf8, report_exception
from gputop.cli.startup import fast_imports, import_asyncio_without_ssl
from gputop.errors.explain import check_spare_memory


def _command_module(options: argparse.Namespace) -> str:
    """Each command is a module of its name, and loads only what it needs."""
    if options.command == "capture":
        return "capture." + ("live" if options.live else "multi_host" if options.many else "main")
    if getattr(options, "stdio", False):
        return "serve.stdio"
    command = options.command or "monitor"
    return f"{command}.main" if command in ("monitor", "run", "serve") else command


def _run_command(options: argparse.Namespace) -> int:
    options.ascii = getattr(options, "ascii", False) or not is_stdout_utf8()
    if options.command in ("report", "diff", "view"):
        check_spare_memory()
    with fast_imports():
        if options.command == "serve":
            import_asyncio_without_ssl()
        command = importlib.import_module(f"gputop.cli.commands.{_command_module(options)}")
    return int(command.run(options))


def _prepare_streams() -> None:
    # A closed one gets /dev/null, before a socket of ours can take its number.
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))
    stdout.install()


def main(arguments: list[str] | None = None) -> int:
    # numpy is used for no linear algebra, and its thread for each core is slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _prepare_streams()
    as_json = False
    try:
        try:
            options = parse_arguments(arguments)
            as_json = options.json
            return _run_command(options)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        return report_exception(error, as_json)
