"""Finds a CUPTI for a job that has none loaded, in its own folders or beside gputop."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gputop.base.suppress import log_errors
from gputop.errors.failure import Failure, make_failure
from gputop.linux.process import MemoryMapping, ProcessHandle
from gputop.profiler.agent.shared_memory import RECORD_BYTES, RING_CAPACITY
from gputop.profiler.inject.permission import run_as_process_owner

logger = logging.getLogger(__name__)

_LIBRARY_GLOBS = (
    "libcupti.so.*",
    "lib*/libcupti.so.*",
    "extras/CUPTI/lib64/libcupti.so.*",
    "targets/*/lib/libcupti.so.*",
    "nvidia/cu*/lib/libcupti.so.*",
)
_SYSTEM_FOLDERS = (
    "/usr/local/cuda",
    "/opt/cuda",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
)
_SONAME = re.compile(r"libcupti\.so\.(11(?=\.8)|1[2-9])\b.*")
_MAX_SENT_BYTES = RING_CAPACITY * RECORD_BYTES  # it travels in the agent's ring


def driver_cuda_major(mappings: list[MemoryMapping]) -> int | None:
    """Return the newest major version of CUDA that the job's driver runs."""
    for mapping in mappings:
        if release := re.match(r"libcuda\.so\.(\d{3})\.", mapping.name):
            return 13 if int(release[1]) >= 580 else 12 if int(release[1]) >= 525 else 11
    return None


def cuda_major_of(cupti_version: int) -> int:
    """Return a CUPTI's major CUDA version. The two agree from 13 on, and 11.8 looks like 12.0."""
    return max(cupti_version // 10000, 12)


def wheel_name(major: int) -> str:
    return "nvidia-cuda-cupti" if major >= 13 else f"nvidia-cuda-cupti-cu{major}"


def install_command(major: int | None) -> str:
    return f"{shlex.quote(sys.executable)} -m pip install {wheel_name(major or 12)}"


def _search_folders(job: ProcessHandle, mappings: list[MemoryMapping]) -> Iterator[str]:
    for path in dict.fromkeys(m.path for m in mappings if m.name.startswith("libcudart")):
        yield from map(str, Path(path).parents[:4])
    environment = job.environment()
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "LD_LIBRARY_PATH"):
        yield from environment.get(variable, "").split(":")
    yield from _SYSTEM_FOLDERS
    yield from (f"/usr/local/{path.name}" for path in job.host_path("/usr/local").glob("cuda-*"))


def not_found_failure(job: ProcessHandle, cause: str | None = None) -> Failure:
    install = install_command(driver_cuda_major(job.mappings()))
    cause = cause or "none was found that fits its driver"
    return make_failure("no_cupti", pid=job.pid, cause=cause, install=install)


def _find_in_folder(folder: Path) -> Iterator[tuple[int, Path]]:
    for path in sorted(path for pattern in _LIBRARY_GLOBS for path in folder.glob(pattern)):
        if soname := _SONAME.fullmatch(path.name):
            yield int(soname[1]), path


def find_bundled() -> list[tuple[int, Path]]:
    """Return the major version and path of each CUPTI from a wheel installed beside gputop."""
    found: list[tuple[int, Path]] = []
    for packages in filter(os.path.isabs, sys.path):
        # A worker has root's sys.path, but not root's rights.
        with log_errors(logger, f"search {packages} for CUPTI", PermissionError):
            for folder in sorted(Path(packages).glob("nvidia/cu*/lib")):
                found += _find_in_folder(folder)
    return found


def find_nvperf_host(cupti_version: int) -> str:
    """Return gputop's libnvperf_host, or "". A job that was sent our CUPTI has none beside it."""
    for major, path in find_bundled():
        if major == cuda_major_of(cupti_version):
            return str(path.with_name("libnvperf_host.so"))
    return ""


def find_loaded(mappings: list[MemoryMapping]) -> MemoryMapping | None:
    return next((m for m in mappings if m.name.startswith(("libcupti.", "libcupti-"))), None)


@dataclass(frozen=True)
class CuptiLibrary:
    """A CUPTI for the job to load. The collector never loads one."""

    path: str = ""  # as the job sees it, unless `sent`
    sent: bool = False  # it is gputop's, which the job may be unable to read, so its bytes are sent

    def content(self) -> bytes:
        with open(self.path, "rb") as library:
            return library.read(_MAX_SENT_BYTES)


def _find_in_process(job: ProcessHandle, folders: list[str]) -> dict[int, CuptiLibrary]:
    found: dict[int, CuptiLibrary] = {}
    for folder in dict.fromkeys(map(job.resolve, folders)):
        inside = job.host_path(folder)
        with suppress(PermissionError):  # not logged: the error names a part of the environment
            for major, seen in _find_in_folder(inside):
                found.setdefault(major, CuptiLibrary(str(Path(folder, seen.relative_to(inside)))))
    return found


def choose_library(job: ProcessHandle, mappings: list[MemoryMapping]) -> CuptiLibrary:
    """Choose the newest CUPTI that fits. Its path is "" if the job has one loaded, or none fits."""
    if find_loaded(mappings):
        return CuptiLibrary()
    if chosen := os.environ.get("GPUTOP_CUPTI"):
        path = os.path.abspath(chosen)
        return CuptiLibrary(path, sent=os.path.isfile(path) and not job.host_path(path).exists())
    newest = driver_cuda_major(mappings) or 99
    folders = list(filter(os.path.isabs, _search_folders(job, mappings)))
    found = {}
    with log_errors(logger, "search the job's folders for CUPTI", PermissionError):
        found = run_as_process_owner(job, lambda: _find_in_process(job, folders))
    for major, bundled in find_bundled():
        found.setdefault(major, CuptiLibrary(str(bundled), sent=True))
    fitting = [major for major in found if major <= newest]
    return found[max(fitting)] if fitting else CuptiLibrary()


def find_library_path(job: ProcessHandle, mappings: list[MemoryMapping]) -> str:
    return choose_library(job, mappings).path
