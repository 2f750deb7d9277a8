"""Reads the kernel trace CSV of rocprofv3, and that of rocprof and rocprofv2 before it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from operator import itemgetter

import numpy as np

from gputop.errors.failure import GputopError
from gputop.formats.builder import MAX_TIME_NS, NO_TIME, TraceBuilder
from gputop.formats.rocm.common import HOW_TO_RECORD, add_rows, kernel_name
from gputop.formats.source import InputFile
from gputop.model.trace import Array, EventKind

_BATCH_ROWS = 1 << 14
_MAX_PREAMBLE_LINES, _MAX_HEADER_BYTES, _MAX_LINE_BYTES = 50, 64 << 10, 16 << 20
_SPREADSHEET_DIGITS = 15
_USE_ORIGINAL_FIX = "Use the file as the profiler wrote it; a spreadsheet cannot hold its times."

# The headings of each column, without case or punctuation. The first that a file has is used.
_HEADINGS = {
    "name": ("kernelname",),
    "start": ("starttimestamp", "beginns"),
    "end": ("endtimestamp", "endns"),
    "guid": ("guid",),
    "pid": ("processid", "pid"),
    "device": ("agentid", "gpuid"),
    "stream": ("streamid", "queueid"),
    "correlation": ("correlationid",),
    "shared": ("ldsblocksize", "groupsegmentsize", "ldsperworkgroup", "lds"),
    "registers": ("vgprcount", "archvgpr"),
    "more_registers": ("accumvgprcount", "accumvgpr"),
    "grid_x": ("gridsizex", "gridsize", "grd"),
    "grid_y": ("gridsizey",),
    "grid_z": ("gridsizez",),
    "block_x": ("workgroupsizex", "workgroupsize", "wgr"),
    "block_y": ("workgroupsizey",),
    "block_z": ("workgroupsizez",),
}
_SHAPE_COLUMNS = tuple(f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz")
# ROCm's other tables, by headings that tell them. Counters repeat a kernel for each of them.
_OTHER_TABLES = {
    "hardware counters": {"kernelname", "countername", "countervalue"},
    "agents": {"nodeid", "agenttype"},
    "calls or ranges": {"domain", "function", "starttimestamp"},
    "memory copies": {"direction", "sourceagentid"},
    "memory operations": {"kind", "operation", "agentid"},
    "totals": {"name", "calls", "totaldurationns"},
    "kernels without their times": {"kernelname", "queueid"},
    "kernels without their names": {"dispatchid", "queueid"},
}
_AGENT_PREFIX_RE = re.compile(r"^(agent|gpu)\W*", re.IGNORECASE)
_GROUPED_DIGITS_RE = re.compile(r"\d{1,3}([,.' \xa0\u202f])\d{3}(\1\d{3}){0,5}", re.ASCII)
_INTEGER_RE = re.compile(r"(\d{1,19})([.,]0+)?", re.ASCII)
_EXPONENT_RE = re.compile(r"(\d)[.,](\d+)[eE]\+?(\d\d?)", re.ASCII)
_ROUNDED_RE = re.compile(r"\d+([.,]\d+)?e\+?\d+", re.IGNORECASE)


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    cells: list[str]
    places: dict[str, int]
    other: str | None  # what it is a table of, if not of timed kernels


def _split_line(line: bytes, delimiter: str) -> list[str]:
    """A line at a time, so that a stray quote cannot take the next rows with it."""
    text = line.decode("utf-8", "replace")
    for strict in (True, False) if text.count('"') % 2 == 0 else (True,):
        try:
            return next(
                csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=strict), []
            )
        except csv.Error:
            pass
    return []


def _find_header(head: bytes) -> _Header | None:
    if head.lstrip().startswith((b"{", b"[")) or b"\0" in head[:128]:  # JSON, or a tar archive
        return None
    for number, line in enumerate(head.splitlines()[:_MAX_PREAMBLE_LINES]):
        for delimiter in ",;\t|":
            cells = _split_line(line[:_MAX_HEADER_BYTES], delimiter)
            words = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
            places = {
                key: words.index(word)
                for key, choices in _HEADINGS.items()
                if (word := next((word for word in choices if word in words), None))
            }
            other = next(
                (what for what, signs in _OTHER_TABLES.items() if signs <= set(words)), None
            )
            if places.keys() >= {"name", "start", "end"} and "countervalue" not in words:
                return _Header(number, delimiter, cells, places, None)
            if other:
                return _Header(number, delimiter, cells, places, other)
    return None


def recognises(source: InputFile) -> bool:
    """Also ROCm's other tables, so that `read` can say which file is wanted instead."""
    return _find_header(source.head) is not None


def _iter_lines(source: InputFile) -> Iterator[bytes]:
    rest = b""
    for block in source.blocks():
        *lines, rest = (rest + block).splitlines(keepends=True) or [b""]
        if len(rest) > _MAX_LINE_BYTES:
            limit = f"it has a line of more than {_MAX_LINE_BYTES >> 20} MiB"
            fix = "Check that the file is whole, and as the profiler wrote it."
            raise GputopError("trace_too_large", path=source.path, limit=limit, fix=fix)
        yield from lines
    yield rest


def _iter_rows(source: InputFile, header: _Header) -> Iterator[tuple[str, ...]]:
    wanted, width = itemgetter(*header.places.values()), len(header.cells)
    fewest = max(place for place, cell in enumerate(header.cells) if cell.strip()) + 1
    # A row of totals has times too, but lacks one of these.
    needed = [header.places[key] for key in ("name", "device") if key in header.places]
    blank = b'\r\n\t "' + header.delimiter.encode()
    for line in islice(_iter_lines(source), header.line + 1, None):
        cells = _split_line(line, header.delimiter)
        if len(cells) >= fewest and not any(cells[width:]) and all(cells[at] for at in needed):
            if cells != header.cells:  # as where files were joined
                yield wanted(cells)
        elif line.strip(blank):
            source.damage["Left out as cut off or malformed: {events}."] += 1


@lru_cache(1024)
def _parse_int(text: str) -> int | None:
    text = _AGENT_PREFIX_RE.sub("", text.strip())
    if _GROUPED_DIGITS_RE.fullmatch(text):
        text = re.sub(r"\D", "", text)
    elif (exact := _EXPONENT_RE.fullmatch(text)) and len(exact[2]) == int(exact[3]):
        text = f"{exact[1]}{exact[2]}.0"
    if not (whole := _INTEGER_RE.fullmatch(text)):
        return None
    # With a decimal point it has been a float, which is exact only so far.
    return int(whole[1]) if int(whole[1]) < (1 << 53 if whole[2] else MAX_TIME_NS) else None


class _Reader:
    def __init__(self, source: InputFile) -> None:
        self.source, self.builder = source, TraceBuilder(source, "rocprof CSV", HOW_TO_RECORD)
        self.keys: dict[tuple[int, str], int] = {}
        self.times = 0
        self.step: int | None = None  # a spreadsheet's, while every time is a multiple of it

    def _numbers(self, key: str, cells: tuple[str, ...]) -> Array:
        digits = "".join(cells)
        if digits.isascii() and digits.isdigit() and all(cells) and max(map(len, cells)) < 19:
            return np.array(list(map(int, cells)), np.int64)
        numbers, is_time = list(map(_parse_int, cells)), key in ("start", "end")
        bad = [cell.strip() for cell, n in zip(cells, numbers, strict=True) if n is None]
        if not is_time:
            self.source.damage["Some ids or sizes are not numbers, and were taken as 0."] += any(
                bad
            )
        elif rounded := next(filter(_ROUNDED_RE.fullmatch, bad), None):
            cause = f"its times have been rounded, as in {rounded[:40]}"
            raise GputopError(
                "trace_unreadable", path=self.source.path, cause=cause, fix=_USE_ORIGINAL_FIX
            )
        return np.array(
            [(NO_TIME if is_time else 0) if n is None else n for n in numbers], np.int64
        )

    def _judge(self, times: Array) -> None:
        if len(times := times[times > 0]):
            if self.step is None:
                self.step = 10 ** max(len(str(times.min())) - _SPREADSHEET_DIGITS, 0)
            self.step = 1 if (times % self.step).any() else self.step
            self.times += len(times)

    def _key(self, pid: int, guid: str) -> int:
        key = self.keys.setdefault((pid, guid), len(self.keys))
        self.builder.processes[key].pid = pid
        return key

    def add(self, cells: dict[str, tuple[str, ...]]) -> None:
        names = self.builder.names(kernel_name(name.strip()) for name in cells.pop("name"))
        guids, zeros = cells.pop("guid", ("",) * len(names)), np.zeros(len(names), np.int64)
        found = {key: self._numbers(key, column) for key, column in cells.items()}
        self._judge(np.concatenate((found["start"], found["end"])))
        shape = [found.get(key, zeros + (f"{key[:-1]}x" in found)) for key in _SHAPE_COLUMNS]
        ids = [found.get(key, zeros) for key in ("device", "stream", "correlation")]
        registers = found.get("registers", zeros) + found.get("more_registers", zeros)
        columns = [
            found["start"],
            found["end"],
            zeros + EventKind.KERNEL,
            np.array(names),
            *ids,
            zeros,
        ]
        columns += [found.get("shared", zeros), registers, *shape]
        processes = list(map(self._key, found.get("pid", zeros).tolist(), guids))
        add_rows(self.builder, processes, np.column_stack(columns))


def read(source: InputFile) -> TraceBuilder:
    header = _find_header(source.head)
    if not header or header.other:
        what = f"it is ROCm's table of {header.other}" if header else "it has no row of headings"
        cause = f"{what}; open the kernel_trace.csv that rocprofv3 --kernel-trace writes"
        raise GputopError("not_a_trace", path=source.path, cause=cause)
    reader, rows = _Reader(source), _iter_rows(source, header)
    while batch := list(islice(rows, _BATCH_ROWS)):
        reader.add(dict(zip(header.places, zip(*batch, strict=True), strict=True)))
    if reader.step and reader.step > 1 and reader.step ** min(reader.times, 4) >= 10_000:
        source.damage[
            f"Every time is a multiple of {reader.step:,} ns, as when a spreadsheet has saved the "
            "file. If so, durations are off by up to that much."
        ] += 1
    return reader.builder
