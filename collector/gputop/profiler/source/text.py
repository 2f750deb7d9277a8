"""Reads the text of the source lines that a job's frames name."""

# Decoding would import these on first use, when a worker may no longer be able to.
import encodings.ascii
import encodings.cp1252
import encodings.latin_1
import encodings.unicode_escape
import encodings.utf_8_sig  # noqa: F401
import logging
import math
import re
import time
import tokenize  # noqa: F401
from collections.abc import Iterable
from importlib.util import decode_source

from gputop.base.source_masking import mask_source
from gputop.base.suppress import log_errors
from gputop.linux.job_files import JobFiles
from gputop.linux.process import ProcessHandle
from gputop.linux.procfs import TICKS_PER_S

logger = logging.getLogger(__name__)

Place = tuple[str, int]  # a path, and a line's number from 1

MAX_LINE_CHARS = 200
MAX_FILE_BYTES = 2 << 20
MAX_CACHED_CHARS = 16 << 20
TIME_LIMIT_S = 1.0
_MAX_MASKED_CHARS = 10 * MAX_LINE_CHARS  # enough to see a secret at the cut
_BLOCK_OPENING = re.compile(r"(?:async )?(while|for|def|class)\b")
_SOURCE_SUFFIXES = (
    *(".py", ".pyx", ".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx"),
    *(".h", ".hh", ".hpp", ".hxx", ".inl", ".ipp", ".tpp"),
)


def _find_start_ns(job: ProcessHandle) -> int:
    """Return the end of the clock tick in which the job began.

    Where the kernel does not tell, as under gVisor, that is the system's first tick.
    """
    # In this order, a pause between the two cannot make a file that was just written look changed.
    uptime_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    boot_ns = time.time_ns() - uptime_ns
    return boot_ns + (job.start_ticks + 1) * 10**9 // TICKS_PER_S


def _format_line(line: str) -> str:
    text = mask_source(line.strip().replace("\t", " ")[:_MAX_MASKED_CHARS])
    return text if len(text) <= MAX_LINE_CHARS else text[: MAX_LINE_CHARS - 3] + "..."


def _is_in_while_loop(lines: list[str]) -> bool:
    """Return whether the last of these lines is, going by the indentation of those before it."""
    depth = math.inf
    for line in reversed(lines):
        code = line.lstrip()
        if code[:1] not in "#)]}" and len(line) - len(code) < depth:
            depth = len(line) - len(code)
            if opening := _BLOCK_OPENING.match(code):
                return opening[1] == "while"
    return False


class SourceReader:
    """Reads source for one capture. Make it while the job runs."""

    def __init__(self, job: ProcessHandle) -> None:
        self._files = JobFiles(job, TIME_LIMIT_S)
        self._start_ns = _find_start_ns(job)
        self._sources: dict[str, str] = {}  # by path, oldest first; empty if it cannot be read
        self._cached_chars = 0

    def read_lines(self, places: Iterable[Place]) -> dict[Place, str]:
        """Return the masked text of those places that can be read, and are as the job read them."""
        wanted: dict[str, set[int]] = {}
        for path, number in places:
            if path.endswith(_SOURCE_SUFFIXES):
                wanted.setdefault(path, set()).add(number)
        found: dict[Place, str] = {}

        def read_all() -> None:
            for path, numbers in wanted.items():
                lines = self._read_source(path).split("\n")
                for number in numbers:
                    if 0 < number <= len(lines) and (text := _format_line(lines[number - 1])):
                        found[path, number] = text

        if wanted:
            self._files.run(read_all)
        return found.copy()  # a read that hung may yet add to it

    def find_in_while_loops(self, places: Iterable[Place]) -> set[Place]:
        """Return those places of Python whose innermost loop, in their function, is a `while`."""
        found: set[Place] = set()

        def read_all() -> None:
            for path, number in places:
                lines = self._read_source(path).split("\n") if path.endswith(".py") else []
                if 0 < number <= len(lines) and _is_in_while_loop(lines[:number]):
                    found.add((path, number))

        self._files.run(read_all)
        return found.copy()

    def _read_source(self, path: str) -> str:
        if path not in self._sources:
            while self._cached_chars > MAX_CACHED_CHARS:
                oldest = next(iter(self._sources))
                self._cached_chars -= len(oldest) + len(self._sources.pop(oldest))
            self._sources[path] = self._read_file(path)
            self._cached_chars += len(path) + len(self._sources[path])
        return self._sources[path]

    def _read_file(self, path: str) -> str:
        errors = OSError, ValueError, SyntaxError, LookupError  # the last three from decoding
        with (
            log_errors(logger, f"read the source {path!r}", *errors),
            self._files.open(path, self._start_ns, _SOURCE_SUFFIXES) as file,
        ):
            if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise ValueError("it is too large")
            return decode_source(content)
        return ""
