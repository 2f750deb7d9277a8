"""Reads the kernel trace CSV of rocprofv3, and that of rocprof and rocprofv2 before it."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from operator import itemgetter

import numpy as np

from gputop.base.arrays import Array
from gputop.formats.builder import NO_TIME, TraceBuilder
from gputop.formats.damage import Damage
from gputop.formats.registry import FileReader
from gputop.formats.rocm.common import HOW_TO_RECORD, add_events
from gputop.formats.source import InputFile
from gputop.kernels.mangling import strip_kd_suffix
from gputop.model.capture import MAX_TIME_NS
from gputop.model.trace import COLUMNS, EventKind

_BATCH_ROWS = 1 << 14
_MAX_PREAMBLE_LINES = 50
_MAX_HEADER_BYTES = 64 << 10
_MAX_LINE_BYTES = 16 << 20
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
    "accum_vgprs": ("accumvgprcount", "accumvgpr"),
    "grid_x": ("gridsizex", "gridsize", "grd"),
    "grid_y": ("gridsizey",),
    "grid_z": ("gridsizez",),
    "block_x": ("workgroupsizex", "workgroupsize", "wgr"),
    "block_y": ("workgroupsizey",),
    "block_z": ("workgroupsizez",),
}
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
    indexes: dict[str, int]
    other_table: str | None = None  # what it is a table of, if not of timed kernels


def _split_line(line: bytes, delimiter: str) -> list[str]:
    """Split one line alone, so that a stray quote cannot take the next rows with it."""
    text = line.decode("utf-8", "replace")
    for strict in (True, False) if text.count('"') % 2 == 0 else (True,):
        with suppress(csv.Error):
            rows = csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=strict)
            return next(rows, [])
    return []


def _find_header(head: bytes) -> _Header | None:
    if head.lstrip().startswith((b"{", b"[")) or b"\0" in head[:128]:  # JSON, or a tar archive
        return None
    for number, line in enumerate(head.splitlines()[:_MAX_PREAMBLE_LINES]):
        for delimiter in ",;\t|":
            cells = _split_line(line[:_MAX_HEADER_BYTES], delimiter)
            words = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
            indexes = {
                key: words.index(word)
                for key, choices in _HEADINGS.items()
                if (word := next((word for word in choices if word in words), None))
            }
            if indexes.keys() >= {"name", "start", "end"} and "countervalue" not in words:
                return _Header(number, delimiter, cells, indexes)
            for table, headings in _OTHER_TABLES.items():
                if headings <= set(words):
                    return _Header(number, delimiter, cells, indexes, other_table=table)
    return None


def recognises(source: InputFile) -> bool:
    """Accept ROCm's other tables too, so that `read` can say which file is wanted instead."""
    return _find_header(source.head) is not None


def _iter_lines(source: InputFile) -> Iterator[bytes]:
    rest = b""
    for block in source.blocks():
        *lines, rest = (rest + block).splitlines(keepends=True) or [b""]
        if len(rest) > _MAX_LINE_BYTES:
            limit = f"it has a line of more than {_MAX_LINE_BYTES >> 20} MiB"
            fix = "Check that the file is whole, and as the profiler wrote it."
            raise source.too_large_error(limit, fix)
        yield from lines
    yield rest


def _iter_rows(source: InputFile, header: _Header) -> Iterator[tuple[str, ...]]:
    wanted = itemgetter(*header.indexes.values())
    width = len(header.cells)
    min_cells = max(index for index, cell in enumerate(header.cells) if cell.strip()) + 1
    # A row of totals has times too, but lacks one of these.
    needed = [header.indexes[key] for key in ("name", "device") if key in header.indexes]
    blank = b'\r\n\t "' + header.delimiter.encode()
    for line in islice(_iter_lines(source), header.line + 1, None):
        cells = _split_line(line, header.delimiter)
        if len(cells) >= min_cells and not any(cells[width:]) and all(cells[at] for at in needed):
            if cells != header.cells:  # as where files were joined
                yield wanted(cells)
        elif line.strip(blank):
            source.damage[Damage.MALFORMED_ROW] += 1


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
        self.source = source
        self.builder = TraceBuilder(source, HOW_TO_RECORD)
        self.keys: dict[tuple[int, str], int] = {}
        self.time_count = 0
        self.rounding_ns: int | None = None  # a spreadsheet's, if every time is a multiple of it

    def _parse_column(self, key: str, cells: tuple[str, ...]) -> Array:
        digits = "".join(cells)
        if digits.isascii() and digits.isdigit() and all(cells) and max(map(len, cells)) < 19:
            return np.array(list(map(int, cells)), np.int64)
        numbers = list(map(_parse_int, cells))
        bad = [cell.strip() for cell, n in zip(cells, numbers, strict=True) if n is None]
        if key not in ("start", "end"):
            self.source.damage[Damage.NOT_NUMBERS] += any(bad)
            return np.array([n or 0 for n in numbers], np.int64)
        if rounded := next(filter(_ROUNDED_RE.fullmatch, bad), None):
            cause = f"its times have been rounded, as in {rounded[:40]}"
            raise self.source.unreadable_error(cause, _USE_ORIGINAL_FIX)
        return np.array([NO_TIME if n is None else n for n in numbers], np.int64)

    def _detect_rounding(self, times: Array) -> None:
        if len(times := times[times > 0]):
            if self.rounding_ns is None:
                self.rounding_ns = 10 ** max(len(str(times.min())) - _SPREADSHEET_DIGITS, 0)
            self.rounding_ns = 1 if (times % self.rounding_ns).any() else self.rounding_ns
            self.time_count += len(times)

    def _process_key(self, pid: int, guid: str) -> int:
        key = self.keys.setdefault((pid, guid), len(self.keys))
        self.builder.processes[key].pid = pid
        return key

    def add(self, cells: dict[str, tuple[str, ...]]) -> None:
        """Add a batch of kernels, given as the cells under each key of _HEADINGS."""
        symbols = map(str.strip, cells.pop("name"))
        names = self.builder.intern_names(map(strip_kd_suffix, symbols))
        guids = cells.pop("guid", ("",) * len(names))
        zeros = np.zeros(len(names), np.int64)
        columns = {key: self._parse_column(key, column) for key, column in cells.items()}
        self._detect_rounding(np.concatenate((columns["start"], columns["end"])))
        columns["registers"] = columns.get("registers", zeros) + columns.get("accum_vgprs", zeros)

        def dim3(part: str) -> Array:
            """Return a size in three dimensions, of which older files give only the product."""
            default = zeros + 1 if f"{part}_x" in columns else zeros
            return np.column_stack([columns.get(f"{part}_{axis}", default) for axis in "xyz"])

        add_events(
            self.builder,
            list(map(self._process_key, columns.get("pid", zeros).tolist(), guids)),
            kind=EventKind.KERNEL,
            name=np.array(names),
            grid=dim3("grid"),
            block=dim3("block"),
            **{key: column for key, column in columns.items() if key in COLUMNS},
        )


def read(source: InputFile) -> TraceBuilder:
    header = _find_header(source.head)
    if not header or header.other_table:
        what = f"is ROCm's table of {header.other_table}" if header else "has no row of headings"
        cause = f"it {what}; open the kernel_trace.csv that rocprofv3 --kernel-trace writes"
        raise source.not_a_trace_error(cause)
    reader = _Reader(source)
    rows = _iter_rows(source, header)
    while batch := list(islice(rows, _BATCH_ROWS)):
        reader.add(dict(zip(header.indexes, zip(*batch, strict=True), strict=True)))
    rounding_ns = reader.rounding_ns or 1
    if rounding_ns ** min(reader.time_count, 4) >= 10_000:  # too many multiples to be chance
        reader.builder.warnings.append(
            f"Every time is a multiple of {rounding_ns:,} ns, as when a spreadsheet has saved the "
            "file. If so, durations are off by up to that much."
        )
    return reader.builder


READER = FileReader("rocprof CSV", recognises, read, order=3)  # it searches any text for headings
