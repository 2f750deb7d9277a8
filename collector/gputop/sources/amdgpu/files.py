"""Reads the kernel's small files, any of which may be missing, refused or junk."""

import os
import re
from pathlib import Path

from gputop.base.text import safe_text

MAX_MEMORY_BYTES = 1 << 50
_ALL_ONES = {(1 << 32) - 1, (1 << 64) - 1}
_INTEGER_PATTERN = re.compile(r"-?[0-9]{1,20}")


def read_bytes(path: Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(16384)
    except OSError:
        return b""


def read_lines(path: Path) -> list[str]:
    # Copies of sysfs are often padded with zeros to a page.
    found = read_bytes(path).partition(b"\0")[0].replace(b"\t", b" ").splitlines()
    return [safe_text(line.strip()) for line in found]


def read_line(path: Path) -> str:
    return next(iter(read_lines(path)), "")


def read_pairs(path: Path, separator: str) -> dict[str, str]:
    split = (line.partition(separator) for line in read_lines(path))
    return {key: value.strip() for key, _, value in split}


def parse_int(word: str | None, most: int = 1 << 63, least: int = 0) -> int | None:
    if not word or not _INTEGER_PATTERN.fullmatch(word):
        return None
    value = int(word)
    return value if least <= value <= most and value not in _ALL_ONES else None


def read_int(path: Path, most: int = 1 << 63, least: int = 0) -> int | None:
    return parse_int(read_line(path), most, least)


def list_dir(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def list_pids(folder: Path) -> list[int] | None:
    try:
        return sorted(pid for name in os.listdir(folder) if (pid := parse_int(name, 1 << 22, 1)))
    except OSError:
        return None


def read_link(path: Path | str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""
