"""Finds a CUPTI for a job that has none loaded, and explains CUPTI's errors."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from gputop.capture.job import Job, Mapping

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


def driver_major(mappings: list[Mapping]) -> int | None:
    """The newest major version of CUDA that the job's driver runs."""
    for mapping in mappings:
        if release := re.match(r"libcuda\.so\.(\d{3})\.", mapping.name):
            return 13 if int(release[1]) >= 580 else 12 if int(release[1]) >= 525 else 11
    return None


def install_command(major: int | None) -> str:
    return f"{shlex.quote(sys.executable)} -m pip install {_WHEELS[major or 12]}"


def _job_folders(job: Job, mappings: list[Mapping]) -> Iterator[str]:
    for path in dict.fromkeys(m.path for m in mappings if m.name.startswith("libcudart")):
        yield from map(str, Path(path).parents[:4])
    environment = job.environment()
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "LD_LIBRARY_PATH"):
        yield from environment.get(variable, "").split(":")
    yield from _SYSTEM
    yield from (f"/usr/local/{path.name}" for path in job.inside("/usr/local").glob("cuda-*"))


def find_cupti(job: Job, mappings: list[Mapping]) -> str:
    """A path, as the job sees it, or "". The job loads it; the collector never does."""
    if any(mapping.name.startswith(("libcupti.", "libcupti-")) for mapping in mappings):
        return ""
    if chosen := os.environ.get("GPUTOP_CUPTI"):
        return os.path.abspath(chosen)
    newest = driver_major(mappings) or 99
    packages = [path for path in sys.path if path.endswith("-packages")]
    found: dict[int, str] = {}
    for folder in filter(os.path.isabs, (*_job_folders(job, mappings), *packages)):
        inside = job.inside(folder)
        for path in sorted(path for place in _PLACES for path in inside.glob(place)):
            if (soname := _SONAME.fullmatch(path.name)) and int(soname[1]) <= newest:
                found.setdefault(int(soname[1]), str(Path(folder, path.relative_to(inside))))
    return found[max(found)] if found else ""
