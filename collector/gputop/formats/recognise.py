"""Recognises gputop's own captures by their first bytes, without loading numpy."""

import gzip
import logging
import re
import zlib
from pathlib import Path

from gputop.base.suppress import log_errors

logger = logging.getLogger(__name__)

_HEAD_BYTES = 256 << 10
_GPUTOP_HEADER_RE = re.compile(rb'"gputop"\s*:\s*\{\s*"format"|"gputopKineto"\s*:')


def read_file_head(path: Path) -> bytes:
    """Return the start of a file, unpacked if it is gzipped."""
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            return file.read(_HEAD_BYTES)
        head = b""
        stream = gzip.GzipFile(fileobj=file)
        with log_errors(logger, f"unpack {path}", EOFError, zlib.error, gzip.BadGzipFile):
            while piece := stream.read1(_HEAD_BYTES - len(head)):
                head += piece
        return head


def is_capture(path: Path) -> bool:
    """Return whether gputop saved this trace, by either route. Its name plays no part."""
    head = read_file_head(path)
    return head.startswith(b"{") and bool(_GPUTOP_HEADER_RE.search(head))
