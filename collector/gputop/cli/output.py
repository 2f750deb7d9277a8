"""Results to stdout; progress and errors to stderr."""

import errno
import locale
import os
import select
import stat
import sys
from collections.abc import Callable
from contextlib import suppress

import msgspec

from gputop.cli import stdout
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, make_failure
from gputop.model.snapshot import Snapshot

SnapshotPrinter = Callable[[Snapshot], None]


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_note(text: str) -> None:
    """A closed stderr must not cost a capture."""
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(sys.stderr.encoding, "backslashreplace"))


def print_wrapped_note(text: str) -> None:
    """Note a paragraph, broken between words if stderr is a terminal."""
    import shutil
    import textwrap

    if os.isatty(2):
        width = shutil.get_terminal_size().columns
        text = textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
    print_note(text)


def print_failure(failure: Failure) -> None:
    for line in f"gputop: {failure.message}".split("\n"):
        print_wrapped_note(line)
    print_note(
        "\n".join([failure.fix, *failure.details()])
    )  # a command must stay whole, to be copied


def report_failure(failure: Failure, as_json: bool) -> None:
    if as_json:
        print_json({"error": failure})
    else:
        print_failure(failure)


def report_exception(error: Exception, as_json: bool) -> int:
    """Report the exception that ended a command, and give the exit status."""
    if isinstance(error, BrokenPipeError) and stdout.is_pipe_closed():
        stdout.discard()
        return 0
    if isinstance(error, stdout.StdoutError):
        stdout.discard()
        if error.errno == errno.EPIPE:
            return 0
        print_failure(make_failure("stdout_unwritable", cause=error.strerror))
        return 1
    if (reason := failure_from_exception(error)).code == "internal_error":
        sys.excepthook(type(error), error, error.__traceback__)  # for the report of the bug
    try:
        report_failure(reason, as_json)
    except stdout.StdoutError:
        stdout.discard()
        print_failure(reason)
    return 1


def cancel_on_broken_pipe() -> None:
    """Stop when the pipe's reader leaves, rather than at the next write, an interval later."""
    import asyncio  # which most users of this module do without

    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    if task and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        watch = select.epoll()
        watch.register(sys.stdout, 0)  # errors are always reported

        def end() -> None:
            loop.remove_reader(watch)
            task.cancel()

        loop.add_reader(watch, end)


def is_stdout_utf8() -> bool:
    """Whether both the locale and stdout take UTF-8."""
    encodings = sys.stdout.encoding, locale.nl_langinfo(locale.CODESET)
    return all("utf" in name.lower() for name in encodings)
