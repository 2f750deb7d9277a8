"""Prefixes that run a command as a container or another user would. They need root."""

import os
import subprocess
from pathlib import Path

import pytest

from gputop.linux import procfs

USER, OTHER_USER = 4321, 4322
# The folder of another glibc's loader and libraries.
GLIBC = os.environ.get("GPUTOP_TEST_GLIBC")
WITHOUT_SYS_PTRACE = ["setpriv", "--bounding-set", "-sys_ptrace", "--inh-caps", "-sys_ptrace"]
_UNSHARE = ["unshare", "--mount", "--pid", "--net", "--fork", "--kill-child", "--mount-proc"]


def need_root():
    if os.geteuid() or subprocess.run([*_UNSHARE, "setpriv", "true"]).returncode:
        pytest.skip("needs root, unshare and setpriv")


def as_user(uid, reading_all=False):
    """Run as this user. `reading_all` is for a Python in root's home, and gives no ptrace."""
    prefix = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    if reading_all:
        prefix += ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]
    return prefix


def in_container(*hidden):
    """Run with its own mounts, pids and network, and with these folders empty."""
    script = (
        'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
    )
    return [*_UNSHARE, "sh", "-c", script, "sh", *map(str, hidden), "--"]


def on_other_glibc(*libraries):
    (loader,) = Path(GLIBC).glob("ld-linux*")
    return [str(loader), "--library-path", ":".join(map(str, (GLIBC, *libraries)))]


def inner_pid(pid):
    """The host's pid of the first process in a container."""
    (child,) = procfs.read_child_pids(pid)
    return child
