"""Finds the file and line of an address, and the calls that were inlined there."""

import inspect
import io
import os
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from gputop.model.stacks import Frame
from gputop.profiler.source.elf import Binary

MAX_DWARF_BYTES = 64 << 20  # of one binary
_SECTIONS = (
    *("info", "abbrev", "aranges", "addr", "ranges", "rnglists"),
    *("line", "line_str", "str", "str_offsets"),
)
_FIRST_ADDRESS = 2  # the linker leaves the code that it discards at 0 or 1
_MAX_ORIGINS = 4


class _TimedStream(io.BytesIO):
    """A section that cannot be read once the time is up, which is how a long parse is stopped."""

    def __init__(self, content: bytes, has_time: Callable[[], bool]) -> None:
        super().__init__(content)
        self._has_time = has_time

    def read(self, size: int | None = -1, /) -> bytes:
        if not self._has_time():
            raise TimeoutError
        return io.BytesIO.read(self, size)


def _load(binary: Binary, has_time: Callable[[], bool]) -> DWARFInfo:
    """Load only the sections that are needed here. ELFFile would load them all."""
    sections = [*filter(None, (binary.find_section(f".debug_{name}") for name in _SECTIONS))]
    if not 0 < sum(section.data_size for section in sections) <= MAX_DWARF_BYTES:
        raise ValueError("it has no DWARF, or too much")
    arguments: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
    arguments["config"] = DwarfConfig(True, binary.elf.get_machine_arch(), 8)
    for section in sections:
        stream = _TimedStream(section.data(), has_time)
        descriptor = DebugSectionDescriptor(stream, section.name, 0, section.data_size, 0)
        arguments[f"{section.name[1:]}_sec"] = descriptor
    return DWARFInfo(**arguments)


def _value(entry: Any, name: str) -> Any:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return attribute.value if attribute else None


def _list_ranges(entry: Any) -> Iterator[range]:
    """Yield the addresses of an entry's code."""
    if high := entry.attributes.get("DW_AT_high_pc"):
        low = _value(entry, "low_pc")
        yield range(low, high.value if high.form.startswith("DW_FORM_addr") else low + high.value)
    elif (offset := _value(entry, "ranges")) is not None:
        base = _value(entry.cu.get_top_DIE(), "low_pc") or 0
        for item in entry.dwarfinfo.range_lists().get_range_list_at_offset(offset, entry.cu):
            if hasattr(item, "base_address"):
                base = item.base_address
            else:
                shift = 0 if item.is_absolute else base
                yield range(item.begin_offset + shift, item.end_offset + shift)


def _holds(span: range, address: int) -> bool:
    return address in span and span.start >= _FIRST_ADDRESS


def _covers(entry: Any, address: int) -> bool:
    return any(_holds(span, address) for span in _list_ranges(entry))


def _find_name(entry: Any) -> str:
    """Return a function's mangled name if it has one. That may be in its declaration."""
    name = None
    for _ in range(_MAX_ORIGINS):
        if mangled := _value(entry, "linkage_name"):
            return os.fsdecode(mangled)
        name = name or _value(entry, "name")
        for link in {"DW_AT_abstract_origin", "DW_AT_specification"} & entry.attributes.keys():
            entry = entry.get_DIE_from_attribute(link)
    return os.fsdecode(name or "")


def _find_inlined(scope: Any, address: int) -> Iterator[Any]:
    """Yield the calls that are inlined in a scope at this address, outermost first."""
    for child in scope.iter_children():
        is_call = child.tag == "DW_TAG_inlined_subroutine"
        if (is_call or child.tag == "DW_TAG_lexical_block") and _covers(child, address):
            if is_call:
                yield child
            yield from _find_inlined(child, address)
            return


class _Unit:
    """One compiled file, parsed only as far as the addresses so far have needed."""

    def __init__(self, unit: Any) -> None:
        self._top = unit.get_top_DIE()
        self._program = unit.dwarfinfo.line_program_for_CU(unit)
        # Nearly every function is at the top, and the rest is slow to parse.
        self._unseen = chain(self._top.iter_children(), unit.iter_DIEs())
        self._functions: list[tuple[range, Any]] = []

    def find_frames(self, address: int) -> list[Frame]:
        if not (place := self._find_line(address)):
            return []
        function, frames = self._find_function(address), []
        for call in reversed(list(_find_inlined(function, address)) if function else []):
            frames.append(Frame(_find_name(call), self._find_path(place[0]), place[1] or None))
            place = _value(call, "call_file"), _value(call, "call_line")
        name = _find_name(function) if function else ""
        return [*frames, Frame(name, self._find_path(place[0]), place[1] or None)]

    def _find_function(self, address: int) -> Any:
        for span, function in self._functions:
            if _holds(span, address):
                return function
        for entry in self._unseen:
            if entry.tag == "DW_TAG_subprogram":
                self._functions += ((span, entry) for span in _list_ranges(entry))
                if _covers(entry, address):
                    return entry
        return None

    def _find_line(self, address: int) -> tuple[int, int] | None:
        """Return the number of the file, and the line."""
        first = last = None
        for entry in self._program.get_entries():
            if row := entry.state:
                first = first or row
                if (
                    last
                    and last.address <= address < row.address
                    and first.address >= _FIRST_ADDRESS
                ):
                    return last.file, last.line
                first, last = (None, None) if row.end_sequence else (first, row)
        return None

    def _find_path(self, number: int) -> str:
        files, folders = self._program["file_entry"], self._program["include_directory"]
        if self._program["version"] < 5:  # these count from 1
            files, folders = [None, *files], [b"", *folders]
        parts = _value(self._top, "comp_dir") or b"", folders[files[number].dir_index]
        return os.fsdecode(os.path.normpath(os.path.join(*parts, files[number].name)))


class DebugInfo:
    """The DWARF of one binary. If it is missing, damaged or late, anything may be raised."""

    def __init__(self, binary: Binary, has_time: Callable[[], bool]) -> None:
        self._dwarf = _load(binary, has_time)
        self._units: dict[int, _Unit] = {}
        if index := self._dwarf.get_aranges():
            self._spans = [
                (range(each.begin_addr, each.begin_addr + each.length), each.info_offset)
                for each in index.entries
            ]
        else:  # clang writes none
            units = self._dwarf.iter_CUs()
            self._spans = [
                (span, unit.cu_offset)
                for unit in units
                for span in _list_ranges(unit.get_top_DIE())
            ]

    def find_frames(self, address: int) -> list[Frame]:
        """Return the frames at an address, innermost first, with their names still mangled."""
        for span, offset in self._spans:
            if _holds(span, address):
                if offset not in self._units:
                    self._units[offset] = _Unit(self._dwarf.get_CU_at(offset))
                return self._units[offset].find_frames(address)
        return []
