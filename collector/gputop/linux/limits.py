"""This process's own resource limits."""

import resource
from contextlib import suppress

_MAX_OPEN_FILES = 16384


def raise_open_file_limit() -> None:
    """The limits on clients, and on hosts, each add up to more than the usual 1024."""
    now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(now, min(most, _MAX_OPEN_FILES)), most))
