"""Reads a host file: plain, or as MPI launchers and batch systems write them."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from gputop.base import hostlist
from gputop.linux.files import read_text

_MAX_FILE_BYTES = 1 << 20
_COMMENT_RE = re.compile(r"#|(?<!\S)//")
_RANK_PREFIX_RE = re.compile(r"^rank [0-9]+=")  # in Open MPI's rank files, before the host
_WORD_RE = re.compile(r"[\w-]+=(?:[^\s,;]|[,;](?=[0-9]))*|(?:[^,;\s\[]|\[[^\[\]]*\]?)+")
_NUMBER_RE = re.compile(r"[0-9]{1,9}")
# Grid Engine's last column: nothing bound, or pairs of socket and core.
_CORE_BINDING_RE = re.compile(r"UNDEFINED|<NULL>|[0-9]+,[0-9]+(:[0-9]+,[0-9]+)*")
_USER_KEYS = "user", "username", "user-name", "user_name"
_MAX_SLOTS = 1024
_LOW_SSH_PORT_RE = re.compile(r"[0-9]?22|1022|443")


def _is_grid_engine(columns: list[str]) -> bool:
    """Return whether these are a host, its slots, its queue and perhaps its cores."""
    if len(columns) not in (3, 4) or not _NUMBER_RE.fullmatch(columns[1]):
        return False
    queue_host = columns[2].partition("@")[2]
    same_host = queue_host.partition(".")[0] == columns[0].partition(".")[0]
    return same_host or bool(_CORE_BINDING_RE.fullmatch(columns[-1]))


def _strip_slot_counts(words: list[str]) -> list[str]:
    """Return the hosts of `a b`, of `a 8`, and of LSF's `a 8 b 8` and `a 0,1,2` (its CPUs)."""
    hosts = [word for word in words if not _NUMBER_RE.fullmatch(word)]
    if not hosts or len(hosts) == len(words):  # an alias of ssh's may be a number
        return words
    if words[::2] == hosts and len(words) % 2 == 0:
        for host, count in zip(hosts, words[1::2], strict=True):
            if int(count) > _MAX_SLOTS:
                raise hostlist.ambiguous_number_error(host, count)
    elif words[:1] != hosts:
        raise ValueError(
            f"cannot tell the hosts from the counts in {' '.join(words)[:80]!r}; "
            "give each host a line of its own"
        )
    return hosts


def _parse_line(line: str, on_count: Callable[[str], None]) -> Iterator[str]:
    line = " ".join(_COMMENT_RE.split(line, maxsplit=1)[0].replace('"', " ").split())
    line = _RANK_PREFIX_RE.sub("", re.sub(" ?= ?", "=", line))
    if _is_grid_engine(columns := line.split()):
        line = columns[0]
    words: list[str] = []
    settings: dict[str, str] = {}
    for word in _WORD_RE.findall(line):
        key, equals, value = word.partition("=")
        if equals and words:
            settings[key.lower()] = value
        elif settings:
            raise ValueError(f"{word[:80]!r} follows a setting; give each host a line of its own")
        else:
            words.append(word)
    user = next((settings[key] for key in _USER_KEYS if key in settings), None)
    for word in _strip_slot_counts(words):
        host, number = hostlist.split_host_number(word)
        if number:
            if int(number) > _MAX_SLOTS or _LOW_SSH_PORT_RE.fullmatch(number):
                raise hostlist.ambiguous_number_error(host, number)
            on_count(word)
        if user and "@" not in host:
            scheme, slashes, address = host.rpartition("//")
            host = f"{scheme}{slashes}{user}@{address}"
        if "port" in settings:
            host = hostlist.ssh_url(host, settings["port"])
        yield from hostlist.expand_hostlist(host)


def _parse(text: str, on_count: Callable[[str], None]) -> Iterator[str]:
    for number, line in enumerate(text.splitlines(), 1):
        try:
            yield from _parse_line(line, on_count)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None


def read_hosts(path: Path, on_count: Callable[[str], None] = lambda _: None) -> list[str]:
    """Return the file's hosts, each once. Raises OSError and ValueError.

    `on_count` is given each word such as `node1:8` whose number was taken for a count of slots.
    """
    return hostlist.unique_hosts(_parse(read_text(path, _MAX_FILE_BYTES), on_count))
