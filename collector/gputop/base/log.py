"""Sends gputop's log to stderr, or to a file while stderr shows the full-screen app."""

import logging
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gputop.base.masking import mask_command

_STDERR = 2
_LOGGERS = (logging.getLogger("gputop"), logging.getLogger("gputop_tui"))


def format_traceback(error: BaseException | None) -> Iterator[str]:
    """Yield the masked lines. An exception's text stays in one, as a secret may span several."""
    for part in traceback.format_exception(error):
        is_frame = part.startswith("  File ")
        yield from map(mask_command, part.splitlines() if is_frame else [part.strip()])


class _SafeHandler(logging.Handler):
    """Writes records to a descriptor, with secrets masked and control characters spelled out."""

    fd = _STDERR
    encoding = "utf-8"

    def format(self, record: logging.LogRecord) -> str:
        source = "gputop"  # from INFO up, a record is a message to the operator
        if record.levelno < logging.INFO:
            clock = time.strftime("%H:%M:%S", time.localtime(record.created))
            source = f"{clock}.{int(record.msecs):03} {record.name}"
        lines = [f"{source}: {mask_command(record.getMessage())}"]
        if record.exc_info:
            # Indented, so that no line of it can pass for a record.
            lines += [f"  {line}" for line in format_traceback(record.exc_info[1])]
        return "\n".join(lines)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # a lost line must not cost a capture
            text = f"{self.format(record)}\n"
            os.write(self.fd, text.encode(self.encoding, "backslashreplace"))


_handler = _SafeHandler()


def enable(level: int) -> None:
    """Write the records of this level and above to stderr, besides any that already go there."""
    _handler.encoding = sys.stderr.encoding  # now, since the app replaces sys.stderr
    for logger in _LOGGERS:
        logger.addHandler(_handler)
        logger.setLevel(min(level, logger.getEffectiveLevel()))


@contextmanager
def keep_off_terminal() -> Iterator[None]:
    """Keep the log off the screen: if stderr is a terminal, use a private file and say where."""
    if _handler not in _LOGGERS[0].handlers:
        yield
        return
    if os.isatty(_STDERR):
        import tempfile

        fd, path = tempfile.mkstemp(prefix="gputop-", suffix=".log")
    else:
        fd, path = os.dup(_STDERR), None  # the app points stderr itself at the terminal
    _handler.fd = fd
    try:
        yield
    finally:
        _handler.acquire()  # another thread may be writing
        _handler.fd = _STDERR
        _handler.release()
        os.close(fd)
        if path:
            _LOGGERS[0].info("The log is in %s", path)
