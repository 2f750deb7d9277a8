"""Turns the return addresses of a C or C++ job's launch into its frames."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.kernels.mangling import demangle_name
from gputop.kernels.names import short_name
from gputop.linux.job_files import JobFiles
from gputop.linux.process import ProcessHandle
from gputop.model.stacks import Frame, Stack
from gputop.profiler.source.code_map import CodeMap, MappedFile

if TYPE_CHECKING:
    from gputop.profiler.source.dwarf import DebugInfo
    from gputop.profiler.source.elf import Binary

logger = logging.getLogger(__name__)

_Place = tuple[MappedFile, int]  # with the offset of a return address

# Apart, so that DWARF that is slow to parse costs no function its name.
SYMBOLS_TIME_LIMIT_S = 0.4
DWARF_TIME_LIMIT_S = 0.8
_PROFILER_OR_DRIVER = re.compile(r"memfd:gputop-|lib(gputop_agent|cupti|cuda)[.-]")
_INODE_MASK = 0xFFFFFFFF  # overlayfs puts the layer's number in the high bits


def _drop_stubs(frames: list[Frame], kernel: str) -> Iterator[Frame]:
    """Leave out the functions that nvcc writes to launch a kernel. One has the kernel's name."""
    follows_stub = False
    for frame in frames:
        name = frame.function
        is_stub = "__device_stub_" in name
        is_kernel = demangle_name(name) == demangle_name(kernel) or (
            # DWARF has only the plain name of a static function.
            follows_stub and not name.startswith("_Z") and short_name(name) == short_name(kernel)
        )
        if not (is_stub or is_kernel):
            yield frame
        follows_stub = is_stub


def _shorten(function: str) -> str:
    name = safe_text(short_name(function))
    return "lambda" if name.startswith("'lambda") else "operator()" if name == "operator" else name


class NativeSymbolizer:
    """Names native frames for one capture. Make it while the job runs."""

    def __init__(self, job: ProcessHandle) -> None:
        self._code = CodeMap(job)
        self._symbol_files = JobFiles(job, SYMBOLS_TIME_LIMIT_S)
        self._dwarf_files = JobFiles(job, DWARF_TIME_LIMIT_S)
        self._binaries: dict[MappedFile, Binary | None] = {}
        self._debug_infos: dict[MappedFile, DebugInfo | None] = {}
        self._symbols: dict[_Place, str] = {}
        self._lines: dict[_Place, list[Frame]] = {}

    def resolve(self, addresses: Sequence[int], kernel: bytes) -> Stack:
        """Return the frames that launched the kernel of this mangled name, innermost first."""
        with log_errors(logger, "name native frames", Exception):
            places = [
                (file, offset)
                for file, offset in self._code.locate(list(addresses))
                if not _PROFILER_OR_DRIVER.match(os.path.basename(file.path))
            ]
            if new := [place for place in places if place not in self._symbols]:
                self._read(new)
            frames = [frame for place in places for frame in self._list_frames(place)]
            return tuple(
                Frame(_shorten(frame.function), safe_text(frame.file), frame.line)
                for frame in _drop_stubs(frames, os.fsdecode(kernel))
            )
        return ()

    def _list_frames(self, place: _Place) -> list[Frame]:
        file, offset = place
        *inlined, outer = self._lines.get(place) or [Frame("", file.path, None)]
        symbol = self._symbols.get(place, "").partition(".")[0]  # as in step.constprop.0
        name = symbol or outer.function or f"{os.path.basename(file.path)}+{offset:#x}"
        return [*inlined, Frame(name, outer.file, outer.line)]

    def _read(self, places: list[_Place]) -> None:
        # These load pyelftools, which a thread with the job's rights may not be able to.
        from gputop.profiler.source.dwarf import DebugInfo
        from gputop.profiler.source.elf import Binary

        def read_symbol(file: MappedFile, offset: int) -> None:
            if file not in self._binaries:
                self._binaries[file] = None
                opened = self._symbol_files.open(file.path, self._code.first_seen_ns[file])
                if (os.fstat(opened.fileno()).st_ino ^ file.inode) & _INODE_MASK:
                    opened.close()
                    raise ValueError("it has been replaced")
                self._binaries[file] = Binary(opened)
            if binary := self._binaries[file]:
                self._symbols[file, offset] = binary.find_symbol(binary.find_address(offset - 1))

        def read_lines(file: MappedFile, offset: int) -> None:
            if not (binary := self._binaries.get(file)):
                return
            address = binary.find_address(offset - 1)  # within the call
            if file not in self._debug_infos:
                self._debug_infos[file] = None
                self._debug_infos[file] = DebugInfo(binary, lambda: dwarf_files.is_usable)
            if debug_info := self._debug_infos[file]:
                self._lines[file, offset] = debug_info.find_frames(address)

        def read_each(read: Callable[[MappedFile, int], None]) -> None:
            for file, offset in places:
                with log_errors(logger, f"read {file.path!r}", Exception):
                    read(file, offset)

        dwarf_files = self._dwarf_files
        self._symbols.update(dict.fromkeys(places, ""))
        self._symbol_files.run(lambda: read_each(read_symbol))
        if self._symbol_files.is_usable:
            dwarf_files.run(lambda: read_each(read_lines))
