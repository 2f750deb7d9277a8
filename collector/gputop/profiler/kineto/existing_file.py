"""Protects an existing file at the path that `dyno` gave, since Kineto would replace it."""

import errno
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gputop.base.suppress import log_errors
from gputop.formats.files import move_aside, read_file_head

logger = logging.getLogger(__name__)

_TRACE_KEY = re.compile(rb'"(traceEvents|deviceProperties)"\s*:')


@contextmanager
def protect_existing_trace(folder: int, name: str) -> Iterator[None]:
    """Move an earlier trace aside, and back if the request fails before a new one is there.

    Raises OSError for a file that is neither empty nor a trace.
    """
    path = Path(f"/proc/self/fd/{folder}", name)
    # Kineto replaces a link itself, and leaves what it leads to.
    if path.is_symlink() or not path.exists() or (path.is_file() and not path.stat().st_size):
        yield
        return
    head = read_file_head(path) if path.is_file() else b""
    if not (head.lstrip().startswith(b"{") and _TRACE_KEY.search(head)):
        raise OSError(errno.EEXIST, "it is there already, and is not a trace")
    aside = move_aside(path)
    try:
        yield
    except BaseException:
        with log_errors(logger, f"restore the earlier trace {name}", OSError):
            if not os.path.lexists(path):
                aside.rename(path)
        raise
