"""Wraps standard output, so that its errors can be told from all others."""

import io
import locale
import os
import select
import sys
from typing import Any


class StdoutError(OSError):
    """Standard output could not be written."""


class _Stdout(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            raise StdoutError(error.errno, error.strerror) from None


def install() -> None:
    """Have `print` raise StdoutError, and spell out what the encoding cannot hold."""
    if isinstance(old := sys.stdout, io.TextIOWrapper) and old is sys.__stdout__:
        old.flush()
        sys.stdout = io.TextIOWrapper(
            io.BufferedWriter(_Stdout(1, "w", closefd=False)),
            old.encoding,
            "backslashreplace",
            line_buffering=old.line_buffering or old.write_through,
        )


def is_utf8() -> bool:
    """Return whether both the locale and stdout take UTF-8."""
    encodings = sys.stdout.encoding, locale.nl_langinfo(locale.CODESET)
    return all("utf" in name.lower() for name in encodings)


def is_pipe_closed() -> bool:
    poller = select.poll()
    poller.register(1, 0)  # errors are always reported
    return bool(poller.poll(0))


def discard() -> None:
    """Drop what is still to be written, or Python would try it again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
