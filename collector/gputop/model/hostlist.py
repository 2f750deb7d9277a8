"""Lists of hosts, with Slurm's ranges. A name that passes is no option and no shell code."""

import itertools
import math
import re
from collections.abc import Iterable
from functools import lru_cache

MOST_HOSTS = 1024
_LONGEST_NAME = 255
_NAME = re.compile(r"(\w[\w.-]*@)?[\w:][\w.:-]*", re.ASCII)
_ITEM = re.compile(r"(?:[^,;\s\[]|\[[^\[\]]*\]?)+")
_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_TOO_MANY = f"that is over {MOST_HOSTS:,} hosts; for so many, use gputop serve --prometheus"


def _numbers(spans: str) -> list[str]:
    numbers: list[str] = []
    for span in spans.split(","):
        match = _SPAN.fullmatch(span.strip())
        if not match or (first := int(match[1])) > (last := int(match[2] or match[1])):
            raise ValueError(f"{f'[{spans[:80]}]'!r} is not a range such as [01-16,20]")
        if len(numbers) + last - first >= MOST_HOSTS:
            raise ValueError(_TOO_MANY)
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def _checked(name: str) -> str:
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError(f"{name[:80]!r} is not a host such as node1, me@node1 or node[01-16]")
    if name.count(":") == 1:
        raise ValueError(f"{name!r} has a port, which belongs in ~/.ssh/config")
    return name


def _names(item: str) -> Iterable[str]:
    parts = re.split(r"\[([^\[\]]*)\]", item, maxsplit=_LONGEST_NAME)
    choices = [_numbers(part) if place % 2 else [part] for place, part in enumerate(parts)]
    if math.prod(map(len, choices)) > MOST_HOSTS:
        raise ValueError(_TOO_MANY)
    return (_checked("".join(pieces)) for pieces in itertools.product(*choices))


def distinct(names: Iterable[str]) -> list[str]:
    """In their order. Raises ValueError past the limit."""
    found: dict[str, None] = {}
    for count, name in enumerate(names):
        found[name] = None
        if len(found) > MOST_HOSTS or count > MOST_HOSTS * 256:
            raise ValueError(_TOO_MANY)
    return list(found)


def expand(text: str) -> list[str]:
    """As in `a,node[01-16]`. Raises ValueError."""
    return distinct(name for item in _ITEM.findall(text) for name in _names(item))


@lru_cache(4 * MOST_HOSTS)
def natural(name: str) -> str:
    """A key that puts node2 before node10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
