"""Reads the kernel's small files, any of which may be missing, refused or junk."""

import logging
import os
import re
from pathlib import Path

from gputop.base.suppress import log_once
from gputop.base.text import safe_text
from gputop.sources.reading import MAX_PID

logger = logging.getLogger(__name__)

MAX_MEMORY_BYTES = 1 << 50
_ALL_ONES = {(1 << 32) - 1, (1 << 64) - 1}
_INTEGER_PATTERN = re.compile(r"-?[0-9]{1,20}")


def read_bytes(path: Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(16384)
    except OSError as error:
        log_once(logger, "read", path, error.strerror)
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


def parse_int(word: str | None, maximum: int = 1 << 63, minimum: int = 0) -> int | None:
    """Parse an integer. Return None for junk, for one out of range, and for all ones."""
    if not word or not _INTEGER_PATTERN.fullmatch(word):
        return None
    value = int(word)
    return value if minimum <= value <= maximum and value not in _ALL_ONES else None


def read_int(path: Path, maximum: int = 1 << 63, minimum: int = 0) -> int | None:
    return parse_int(read_line(path), maximum, minimum)


def list_dir(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        log_once(logger, "list", folder, error.strerror)
        return []


def list_pids(folder: Path) -> list[int] | None:
    try:
        return sorted(pid for name in os.listdir(folder) if (pid := parse_int(name, MAX_PID, 1)))
    except OSError as error:
        log_once(logger, "list", folder, error.strerror)
        return None


def read_link(path: Path | str) -> str:
    try:
        return os.readlink(path)
    except OSError as error:
        log_once(logger, "follow", path, error.strerror)
        return ""
