"""The entry point of the `gputop` command."""

import logging
import os
import signal
import sys

from msgspec.structs import replace

from gputop import __version__
from gputop.base import log
from gputop.cli.arguments import parse_arguments
from gputop.cli.commands import DEFAULT_COMMAND, load_command
from gputop.cli.options.common import CommandOptions
from gputop.cli.output import stdout
from gputop.cli.output.console import print_wrapped_note, report_exception
from gputop.cli.startup import fast_imports

logger = logging.getLogger(__name__)

_DEMO_NOTE = "DEMO: this host is made up. Add --demo to any why, capture or --at below."


def _run_command(options: CommandOptions) -> int:
    if options.verbose:
        log.enable(logging.DEBUG)
    major, minor = sys.version_info[:2]
    logger.debug("gputop %s on Python %d.%d: %s", __version__, major, minor, options.command)
    if options.demo and options.command != DEFAULT_COMMAND:  # the monitor has its own mark
        print_wrapped_note(_DEMO_NOTE)
    if not stdout.is_utf8():
        options = replace(options, ascii=True)
    return int(load_command(options.command).run(options))


def _prepare_streams() -> None:
    # A closed stream gets /dev/null, before a socket of ours can take its descriptor.
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r", closefd=False))
    stdout.install()


def main(arguments: list[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    # gputop does no linear algebra, and numpy's thread for each core is slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _prepare_streams()
    as_json = False
    try:
        try:
            with fast_imports():
                options = parse_arguments(arguments)
            as_json = options.json
            return _run_command(options)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        return report_exception(error, as_json)
