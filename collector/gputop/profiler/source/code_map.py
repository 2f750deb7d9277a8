"""Tells in which of a job's files an address of code lies."""

import logging
import os
import re
import time
from typing import NamedTuple

from gputop.base.suppress import log_errors
from gputop.linux import procfs
from gputop.linux.process import ProcessHandle

logger = logging.getLogger(__name__)

_MAX_AGE_NS = 250_000_000  # one library may be unloaded, and another take its addresses
_CODE_LINE = re.compile(r"^(\w+)-(\w+) ..x. (\w+) \S+ (\d+) *(.*)", re.MULTILINE)


class MappedFile(NamedTuple):
    """A file as the job mapped it. Another may have its path by now."""

    path: str
    inode: int


class CodeMap:
    """The job's mappings of code. The last that were read stay when the job ends."""

    def __init__(self, job: ProcessHandle) -> None:
        self._job = job
        self._mappings: list[tuple[range, int, MappedFile]] = []
        self._read_ns = 0
        self.first_seen_ns: dict[MappedFile, int] = {}
        self._read()

    def _read(self) -> None:
        with log_errors(logger, f"read the mappings of {self._job.pid}", OSError):
            lines = _CODE_LINE.findall(os.fsdecode(procfs.read_file(self._job.proc / "maps")))
            if not self._job.is_alive():
                return
            self._mappings, self._read_ns = [], time.time_ns()
            for start, end, offset, inode, path in lines:
                file = MappedFile(path.removesuffix(" (deleted)"), int(inode))
                self._mappings.append((range(int(start, 16), int(end, 16)), int(offset, 16), file))
                self.first_seen_ns.setdefault(file, self._read_ns)

    def _find(self, address: int) -> tuple[MappedFile, int] | None:
        for span, offset, file in self._mappings:
            if address in span:
                return file, address - span.start + offset
        return None

    def locate(self, addresses: list[int]) -> list[tuple[MappedFile, int]]:
        """Return the file of each address and its offset there, but skip those in no file."""
        found = list(map(self._find, addresses))
        if None in found or time.time_ns() - self._read_ns > _MAX_AGE_NS:
            self._read()
            found = list(map(self._find, addresses))
        return [place for place in found if place and place[0].path.startswith("/")]
