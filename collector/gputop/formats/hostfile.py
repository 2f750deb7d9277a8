"""Reads a host file: plain, or as Open MPI, MPICH, DeepSpeed and PBS write them."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from gputop.model.hostlist import distinct, expand

_LARGEST = 1 << 20
_SETTING = re.compile(r"\s[\w-]+\s*=\s*\S*")  # as in slots=8
_SLOTS = re.compile(r"^([^:\s]+):[0-9]+$")


def _names(text: str) -> Iterator[str]:
    for number, line in enumerate(text.splitlines(), 1):
        line = _SETTING.sub("", " ".join(line.partition("#")[0].replace('"', " ").split()))
        try:
            yield from expand(_SLOTS.sub(r"\1", line))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None


def read_hosts(path: Path) -> list[str]:
    """Raises OSError and ValueError."""
    with path.open("rb") as file:
        content = file.read(_LARGEST + 1)
    if len(content) > _LARGEST:
        raise ValueError(f"it is over {_LARGEST >> 20} MiB")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return distinct(_names(content.decode("utf-16" if wide else "utf-8-sig", "replace")))
