"""Parses lists of hosts, with Slurm's ranges. A valid name cannot be an option or shell code."""

import ipaddress
import itertools
import math
import re
from collections.abc import Iterable
from functools import lru_cache

from gputop.base.text import safe_text

MAX_HOSTS = 1024
_MAX_NAME_CHARS = 255
_HOST_NAME = re.compile(r"(\w[\w.-]*@)?[\w:][\w.:-]*", re.ASCII)
_SSH_URL = re.compile(r"ssh://(?:\w[\w.-]*@)?[A-Za-z0-9][\w.-]*(?::([0-9]{1,5}))?", re.ASCII)
_HOST_COLON_NUMBER = re.compile(r"([^:]+):([0-9]{1,9})(:\w+)*")  # MVAPICH adds :adapter:port
_HOST_SPACE_NUMBER = re.compile(r"[^\s,;\[]\s+([0-9]+)(?![^\s,;])")
_LIST_ITEM = re.compile(r"(?:[^,;\s\[]|\[[^\[\]]*\]?)+")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_TOO_MANY_HOSTS = f"that is over {MAX_HOSTS:,} hosts; for so many, use gputop serve --prometheus"


def _expand_ranges(spans: str) -> list[str]:
    numbers: list[str] = []
    for span in spans.split(","):
        match = _RANGE.fullmatch(span.strip())
        if not match or (first := int(match[1])) > (last := int(match[2] or match[1])):
            raise ValueError(f"{f'[{spans[:80]}]'!r} is not a range such as [01-16,20]")
        if len(numbers) + last - first >= MAX_HOSTS:
            raise ValueError(_TOO_MANY_HOSTS)
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def split_host_number(word: str) -> tuple[str, str | None]:
    """Split `node1:8` into host and number. An IPv6 address and an ssh:// URL stay whole."""
    if not (match := _HOST_COLON_NUMBER.fullmatch(word)):
        return word, None
    try:
        ipaddress.IPv6Address(word.rpartition("@")[2])
    except ValueError:
        return match[1], match[2]
    return word, None


def ssh_url(host: str, port: str) -> str:
    return f"ssh://{host.removeprefix('ssh://')}:{port}"


def ambiguous_number_error(host: str, number: str) -> ValueError:
    """Return the error for a number after a host, with the way to write each meaning."""
    host = safe_text(host[:80])
    return ValueError(
        f"the {number} after {host} could be a port or a count of slots. For a port write "
        f"{ssh_url(host, number)}. gputop needs no count: write {host}, "
        f"or in a host file {host} slots={number}"
    )


def _validate_host(name: str) -> str:
    if len(name) <= _MAX_NAME_CHARS and (url := _SSH_URL.fullmatch(name)):
        if url[1] and not 0 < int(url[1]) < 65536:
            raise ValueError(f"{name!r} has a port outside 1 to 65535")
        return name
    if len(name) > _MAX_NAME_CHARS or not _HOST_NAME.fullmatch(name):
        raise ValueError(f"{name[:80]!r} is not a host such as node1, me@node1 or node[01-16]")
    host, number = split_host_number(name)
    if number:
        raise ambiguous_number_error(host, number)
    if name.count(":") == 1:
        raise ValueError(f"{name!r} is not a host; one with a port is written ssh://node1:2222")
    return name


def _expand_item(item: str) -> Iterable[str]:
    parts = re.split(r"\[([^\[\]]*)\]", item, maxsplit=_MAX_NAME_CHARS)
    choices = [_expand_ranges(part) if index % 2 else [part] for index, part in enumerate(parts)]
    if math.prod(map(len, choices)) > MAX_HOSTS:
        raise ValueError(_TOO_MANY_HOSTS)
    return (_validate_host("".join(pieces)) for pieces in itertools.product(*choices))


def unique_hosts(names: Iterable[str]) -> list[str]:
    """Return each name once, in order. Raise ValueError if there are too many."""
    found: dict[str, None] = {}
    for count, name in enumerate(names):
        found[name] = None
        if len(found) > MAX_HOSTS or count > MAX_HOSTS * 256:
            raise ValueError(_TOO_MANY_HOSTS)
    return list(found)


def expand_hostlist(text: str) -> list[str]:
    """Return the hosts of a list such as `a,node[01-16]`. Raise ValueError if it is invalid."""
    if spaced := _HOST_SPACE_NUMBER.search(text):
        raise ambiguous_number_error(text[: spaced.start(1)].split()[-1], spaced[1][:80])
    return unique_hosts(name for item in _LIST_ITEM.findall(text) for name in _expand_item(item))


@lru_cache(4 * MAX_HOSTS)
def natural_sort_key(name: str) -> str:
    """Return a key that puts node2 before node10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
