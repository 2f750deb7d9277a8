"""Finds a CUPTI for a job that has none loaded, and explains CUPTI's errors."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gputop.errors.failure import Failure, failure
from gputop.linux.process import Job, Mapping
from gputop.profiler.agent.shared_memory import RECORD_BYTES, RECORDS
from gputop.profiler.inject.permission import with_its_file_rights

_PLACES = (
    "libcupti.so.*",
    "lib*/libcupti.so.*",
    "extras/CUPTI/lib64/libcupti.so.*",
    "targets/*/lib/libcupti.so.*",
    "nvidia/cu*/lib/libcupti.so.*",
)
_SYSTEM = (
    "/usr/local/cuda",
    "/opt/cuda",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
)
_SONAME = re.compile(r"libcupti\.so\.(11(?=\.8)|1[2-9])\b.*")
_LARGEST_SENT = RECORDS * RECORD_BYTES  # it travels in the link's ring
_WHEELS = {11: "nvidia-cuda-cupti-cu11", 12: "nvidia-cuda-cupti-cu12", 13: "nvidia-cuda-cupti"}
_FIXES = {
    15: "That CUPTI does not fit the driver. Upgrade the driver, or use an older CUPTI.",
    26: "Another tool is using the GPU's profiling hardware. Stop it and try again.",
    33: "This virtual GPU does not allow tracing. Enable profiling for it on the hypervisor.",
    35: "The driver restricts profiling to administrators (NVreg_RestrictProfilingToAdminUsers).",
    41: "A GPU in confidential computing mode cannot be traced; its devtools mode can.",
}


def fix_for(status: int) -> str:
    return _FIXES.get(status, "Check that the job's CUPTI is no newer than the driver's CUDA.")


def failed_call(pid: int, call: str, status: int) -> Failure:
    return failure("cupti_error", pid=pid, call=call, status=status, fix=fix_for(status))


def driver_major(mappings: list[Mapping]) -> int | None:
    """The newest major version of CUDA that the job's driver runs."""
    for mapping in mappings:
        if release := re.match(r"libcuda\.so\.(\d{3})\.", mapping.name):
            return 13 if int(release[1]) >= 580 else 12 if int(release[1]) >= 525 else 11
    return None


def major_of(cupti_version: int) -> int:
    """CUPTI's own version followed CUDA's only from 13 on, and 11.8 shares one with 12.0."""
    return max(cupti_version // 10000, 12)


def wheel_for(major: int) -> str:
    return _WHEELS[min(major, 13)]


def install_command(major: int | None) -> str:
    return f"{shlex.quote(sys.executable)} -m pip install {wheel_for(major or 12)}"


def _job_folders(job: Job, mappings: list[Mapping]) -> Iterator[str]:
    for path in dict.fromkeys(m.path for m in mappings if m.name.startswith("libcudart")):
        yield from map(str, Path(path).parents[:4])
    environment = job.environment()
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "LD_LIBRARY_PATH"):
        yield from environment.get(variable, "").split(":")
    yield from _SYSTEM
    yield from (f"/usr/local/{path.name}" for path in job.inside("/usr/local").glob("cuda-*"))


def missing(job: Job, cause: str | None = None) -> Failure:
    install = install_command(driver_major(job.mappings()))
    cause = cause or "none was found that fits its driver"
    return failure("no_cupti", pid=job.pid, cause=cause, install=install)


def _versions(folder: Path) -> Iterator[tuple[int, Path]]:
    for path in sorted(path for place in _PLACES for path in folder.glob(place)):
        if soname := _SONAME.fullmatch(path.name):
            yield int(soname[1]), path


def own_copies() -> list[tuple[int, Path]]:
    """The major version and path of each CUPTI from a wheel installed beside gputop."""
    return [found for folder in filter(os.path.isabs, sys.path) for found in _wheels(Path(folder))]


def _wheels(packages: Path) -> Iterator[tuple[int, Path]]:
    with suppress(PermissionError):  # a worker has root's path, but not root's rights
        for folder in sorted(packages.glob("nvidia/cu*/lib")):
            yield from _versions(folder)


def loaded_by(mappings: list[Mapping]) -> Mapping | None:
    return next((m for m in mappings if m.name.startswith(("libcupti.", "libcupti-"))), None)


@dataclass(frozen=True)
class Choice:
    """The job loads it; the collector never does."""

    path: str = ""  # as the job sees it, unless `sent`
    sent: bool = False  # it is ours, and the job may be unable to see or to read it

    def content(self) -> bytes:
        with open(self.path, "rb") as library:
            return library.read(_LARGEST_SENT)


def _copies_in(job: Job, folders: list[str]) -> dict[int, Choice]:
    found: dict[int, Choice] = {}
    for folder in map(job.resolve, folders):
        inside = job.inside(folder)
        with suppress(PermissionError):
            for major, seen in _versions(inside):
                found.setdefault(major, Choice(str(Path(folder, seen.relative_to(inside)))))
    return found


def choose(job: Job, mappings: list[Mapping]) -> Choice:
    """An empty choice if the job has a CUPTI loaded, or if none fits."""
    if loaded_by(mappings):
        return Choice()
    if chosen := os.environ.get("GPUTOP_CUPTI"):
        path = os.path.abspath(chosen)
        return Choice(path, sent=os.path.isfile(path) and not job.inside(path).exists())
    newest = driver_major(mappings) or 99
    folders = list(filter(os.path.isabs, _job_folders(job, mappings)))
    found = with_its_file_rights(job, lambda: _copies_in(job, folders))
    for major, own in own_copies():
        found.setdefault(major, Choice(str(own), sent=True))
    fitting = [major for major in found if major <= newest]
    return found[max(fitting)] if fitting else Choice()


def find_cupti(job: Job, mappings: list[Mapping]) -> str:
    """The path of the CUPTI to load, or ""."""
    return choose(job, mappings).path
