"""Reads the sections and function symbols of a binary."""

import os
import weakref
from functools import cached_property
from typing import BinaryIO

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section

MAX_SYMBOL_TABLE_BYTES = 96 << 20  # four million symbols
_MAX_NAME_BYTES = 4096
_STT_FUNC = 2
_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "V3"), ("start", "<u8"), ("size", "<u8")]
)


class Binary:
    """An executable or a library. It owns the file. A damaged one may raise anything."""

    def __init__(self, file: BinaryIO) -> None:
        weakref.finalize(self, file.close)
        self._file = file
        self._modified_ns = os.fstat(file.fileno()).st_mtime_ns
        self.elf = ELFFile(file)
        # ELFFile's own look-ups parse every hash table on the way, which is slow in a large file.
        file.seek(self.elf["e_shoff"])
        parse_header = self.elf.structs.Elf_Shdr.parse_stream
        self._headers = [parse_header(file) for _ in range(self.elf["e_shnum"])]
        names = (self._read_name(self.elf["e_shstrndx"], each.sh_name) for each in self._headers)
        self._by_name = dict(zip(names, self._headers, strict=True))

    def find_section(self, name: str) -> Section | None:
        return Section(self._by_name[name], name, self.elf) if name in self._by_name else None

    def find_address(self, offset: int) -> int:
        """Return the address that the linker gave to the code at this offset in the file."""
        if os.fstat(self._file.fileno()).st_mtime_ns != self._modified_ns:
            raise ValueError("it has been overwritten")
        for header in self._headers:
            inside = offset - header.sh_offset
            if header.sh_flags & SH_FLAGS.SHF_EXECINSTR and 0 <= inside < header.sh_size:
                return int(header.sh_addr + inside)
        raise ValueError("it has no code there")

    def find_symbol(self, address: int) -> str:
        """Return the mangled name of the function at this address, or "" if it has none."""
        strings, starts, symbols = self._functions
        index = int(starts.searchsorted(np.uint64(address), "right")) - 1
        if index < 0 or address - int(starts[index]) >= int(symbols[index]["size"]):
            return ""
        return self._read_name(strings, int(symbols[index]["name"]))

    @cached_property
    def _functions(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of the section with their names, their addresses in order, and the symbols."""
        tables = filter(None, map(self.find_section, (".symtab", ".dynsym")))
        table = next((each for each in tables if each.data_size <= MAX_SYMBOL_TABLE_BYTES), None)
        symbols = np.frombuffer(table.data() if table else b"", _SYMBOL)
        kept = np.flatnonzero((symbols["info"] & 0xF == _STT_FUNC) & (symbols["size"] > 0))
        symbols = symbols.take(kept[symbols["start"][kept].argsort()])
        return table["sh_link"] if table else 0, symbols["start"].copy(), symbols

    def _read_name(self, section: int, offset: int) -> str:
        position = self._headers[section].sh_offset + offset
        name = os.pread(self._file.fileno(), _MAX_NAME_BYTES, position)
        return os.fsdecode(name.partition(b"\0")[0])
