"""Finds functions in a running process's libraries.

They are read from its memory, not from disk, where a job that has run for weeks may have had its
libc upgraded. ELF libraries read files, and misread the relocated tables of a loaded image.
"""

import logging
import os
import struct
from collections.abc import Iterable
from typing import Any

from gputop.linux.process import MemoryMapping

logger = logging.getLogger(__name__)

_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 5, 6, 0x6FFFFEF5
_STT_FUNC = 2
_MAX_HASH_CHAIN = 4096


def _read_struct(mem_fd: int, address: int, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, os.pread(mem_fd, struct.calcsize(layout), address))


def _read_dynamic_section(mem_fd: int, base: int) -> tuple[int, dict[int, int]]:
    """Return the load bias of the image at `base`, and its dynamic section."""
    magic, headers, header_size, count = _read_struct(mem_fd, base, "<5s27xQ14xHH")
    if magic != b"\x7fELF\x02":
        return 0, {}
    segments = [
        _read_struct(mem_fd, base + headers + n * header_size, "<I12xQ8xQ") for n in range(count)
    ]
    bias = base - min(address for kind, address, _ in segments if kind == _PT_LOAD)
    for kind, address, size in segments:
        if kind == _PT_DYNAMIC:
            entries = struct.iter_unpack("<qQ", os.pread(mem_fd, min(size, 4096), bias + address))
            # The loader has relocated these in place, unless the section is read-only.
            return bias, {tag: value if value >= base else value + bias for tag, value in entries}
    return bias, {}


def _look_up_symbol(mem_fd: int, base: int, name: bytes) -> int | None:
    bias, tables = _read_dynamic_section(mem_fd, base)
    if _DT_GNU_HASH not in tables:
        return None
    digest = 5381
    for byte in name:
        digest = (digest * 33 + byte) & 0xFFFFFFFF
    bucket_count, first_hashed, filter_words = _read_struct(mem_fd, tables[_DT_GNU_HASH], "<III")
    buckets = tables[_DT_GNU_HASH] + 16 + 8 * filter_words
    (first,) = _read_struct(mem_fd, buckets + 4 * (digest % bucket_count), "<I")
    if first < first_hashed:  # an empty bucket
        return None
    for index in range(first, first + _MAX_HASH_CHAIN):
        text, info, section, value = _read_struct(mem_fd, tables[_DT_SYMTAB] + 24 * index, "<IBxHQ")
        found = os.pread(mem_fd, len(name) + 1, tables[_DT_STRTAB] + text)
        if found == name + b"\0" and section and info & 0xF == _STT_FUNC:
            return int(bias + value)
        if _read_struct(mem_fd, buckets + 4 * (bucket_count + index - first_hashed), "<I")[0] & 1:
            break
    return None


def find_function(mem_fd: int, mappings: list[MemoryMapping], name: str) -> int | None:
    """Return the address of a function among these mappings. `mem_fd` is /proc/PID/mem."""
    for mapping in mappings:
        if mapping.offset == 0 and "r" in mapping.permissions:
            try:
                address = _look_up_symbol(mem_fd, mapping.start, name.encode())
            except (OSError, ArithmeticError, ValueError, KeyError, struct.error) as error:
                logger.debug("Cannot read the symbols of %s: %s", mapping.path, error)
                continue  # mapped as data, as a backtrace library does, rather than loaded
            if address and any(
                "x" in code.permissions and code.start <= address < code.end for code in mappings
            ):
                return address
    return None


def find_code(mem_fd: int, mappings: list[MemoryMapping], encodings: Iterable[bytes]) -> int | None:
    """Return the address of some instructions, in any of their encodings."""
    for mapping in mappings:
        if "x" in mapping.permissions:
            code = os.pread(mem_fd, mapping.end - mapping.start, mapping.start)
            for encoding in encodings:
                if (offset := code.find(encoding)) >= 0:
                    return mapping.start + offset
    return None
