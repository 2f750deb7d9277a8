"""Reads the kernel's small files, any of which may be missing, refused or junk."""

import os
import re
from pathlib import Path

from gputop.base.text import safe_text

MOST_BYTES = 1 << 50
_ALL_ONES = {(1 << 32) - 1, (1 << 64) - 1}
_INTEGER = re.compile(r"-?[0-9]{1,20}")


def content(path: Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(16384)
    except OSError:
        return b""


def lines(path: Path) -> list[str]:
    # Copies of sysfs are often padded with zeros to a page.
    found = content(path).partition(b"\0")[0].replace(b"\t", b" ").splitlines()
    return [safe_text(line.strip()) for line in found]


def text(path: Path) -> str:
    return next(iter(lines(path)), "")


def pairs(path: Path, separator: str) -> dict[str, str]:
    split = (line.partition(separator) for line in lines(path))
    return {key: value.strip() for key, _, value in split}


def integer(word: str | None, most: int = 1 << 63, least: int = 0) -> int | None:
    if not word or not _INTEGER.fullmatch(word):
        return None
    value = int(word)
    return value if least <= value <= most and value not in _ALL_ONES else None


def number(path: Path, most: int = 1 << 63, least: int = 0) -> int | None:
    return integer(text(path), most, least)


def entries(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def pids(folder: Path) -> list[int] | None:
    try:
        return sorted(pid for name in os.listdir(folder) if (pid := integer(name, 1 << 22, 1)))
    except OSError:
        return None


def link(path: Path | str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""
