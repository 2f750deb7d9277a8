"""Prints results to stdout, and progress and failures to stderr."""

import errno
import logging
import os
import sys
from contextlib import suppress

import msgspec

from gputop.cli.output import stdout
from gputop.errors.explain import failure_from_exception, is_out_of_memory
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.present.ascii import to_ascii

logger = logging.getLogger(__name__)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_text(text: str, ascii_only: bool) -> None:
    print(to_ascii(text) if ascii_only else text, flush=True)


def print_note(text: str) -> None:
    """Print to stderr. Errors are ignored, since a closed stderr must not cost a capture."""
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(sys.stderr.encoding, "backslashreplace"))


def print_wrapped_note(text: str) -> None:
    """Print a paragraph to stderr, broken between words if that is a terminal."""
    import shutil
    import textwrap

    if os.isatty(2):
        width = shutil.get_terminal_size().columns
        text = textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
    print_note(text)


def print_failure(failure: Failure) -> None:
    """Print a failure to stderr. Its fix is not wrapped, so that a command can be copied."""
    for line in f"gputop: {failure.message}".split("\n"):
        print_wrapped_note(line)
    print_note("\n".join([failure.fix, *failure.details()]))


def report_failure(failure: Failure, as_json: bool) -> None:
    """Print the failure that ends a command: as JSON to stdout, or as text to stderr."""
    if as_json:
        print_json({"error": failure})
    else:
        print_failure(failure)


def report_exception(error: Exception, as_json: bool) -> int:
    """Report the exception that ended a command, and return the exit status."""
    if isinstance(error, (GputopError, stdout.StdoutError)) or is_out_of_memory(error):
        logger.debug("The command failed", exc_info=error)  # failure_from_exception logs the rest
    if isinstance(error, BrokenPipeError) and stdout.is_pipe_closed():
        stdout.discard()
        return 0
    if isinstance(error, stdout.StdoutError):
        stdout.discard()
        if error.errno == errno.EPIPE:
            return 0
        print_failure(make_failure("stdout_unwritable", cause=error.strerror))
        return 1
    failure = failure_from_exception(error)
    if failure.code == "internal_error" and not logger.isEnabledFor(logging.DEBUG):
        sys.excepthook(type(error), error, error.__traceback__)  # for the bug report
    try:
        report_failure(failure, as_json)
    except stdout.StdoutError:
        stdout.discard()
        print_failure(failure)
    return 1
