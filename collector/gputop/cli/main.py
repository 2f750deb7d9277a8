"""The `gputop` command."""

import argparse
import importlib
import io
import os
import signal
import sys

from gputop.cli.arguments import parse
from gputop.cli.loading import load_plain_asyncio, loading
from gputop.cli.output import is_utf8, note, report_failure
from gputop.model.failure import GputopError


def _module(options: argparse.Namespace) -> str:
    """Each command is a module of its name, and loads only what it needs."""
    if options.command == "capture":
        return "live" if options.live else "gather" if options.many else "capture"
    return "stdio" if getattr(options, "stdio", False) else options.command or "monitor"


def _run(arguments: list[str] | None) -> int:
    options = parse(arguments)
    options.ascii = getattr(options, "ascii", False) or not is_utf8()
    with loading():
        if options.command == "serve":
            load_plain_asyncio()
        command = importlib.import_module(f"gputop.cli.{_module(options)}")
    try:
        return int(command.run(options))
    except GputopError as error:
        report_failure(error.failure, options.json)
        return 1


def _prepare_streams() -> None:
    # A closed one gets /dev/null, before a socket of ours can take its number.
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def main(arguments: list[str] | None = None) -> int:
    # numpy is used for no linear algebra, and its thread for each core is slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _prepare_streams()
    try:
        try:
            return _run(arguments)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # Python would try to flush the rest at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return 0
        note(f"gputop: {error}. Check where its output goes.")
        return 1
