"""The Slurm job, container, Kubernetes pod and rank of a process."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from gputop.model.environment import read_environment
from gputop.model.text import safe_text

_SLURM_JOB = re.compile(r"slurm[^\n]*?/job_(\d+)")
_CONTAINER = re.compile(r"[/-]([0-9a-f]{64})(?:\.scope)?(?:/|$)", re.MULTILINE)
_LXC = re.compile(r"/lxc(?:\.payload\.|/)([^/\n]+)")
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
_LONGEST_NAME = 320
# The launcher that is nearest to the process first: torchrun is often one task of Slurm's.
_RANKS = "RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"


class _Docker(msgspec.Struct):
    Name: str


def _container(cgroups: str, variables: dict[str, str], root: Path) -> str | None:
    if ids := _CONTAINER.findall(cgroups):
        with suppress(OSError, msgspec.MsgspecError):  # only root may read it
            config = (root / f"var/lib/docker/containers/{ids[-1]}/config.v2.json").read_bytes()
            return msgspec.json.decode(config, type=_Docker).Name.lstrip("/")
        return str(ids[-1][:12])
    if match := _LXC.search(cgroups):
        return match[1]
    return variables.get("APPTAINER_NAME") or variables.get("SINGULARITY_NAME")


def _pod(cgroups: str, variables: dict[str, str], root: Path) -> str | None:
    uid = match[1].replace("_", "-") if (match := _POD.search(cgroups)) else None
    if uid:
        with suppress(OSError):  # the kubelet names these NAMESPACE_NAME_UID
            for folder in os.listdir(root / "var/log/pods"):
                if folder.endswith(f"_{uid}"):
                    return "/".join(folder.split("_")[:2])
    named = variables.get("HOSTNAME") if "KUBERNETES_SERVICE_HOST" in variables else None
    return named or uid


def rank_of(proc: Path) -> int | None:
    with suppress(OSError):
        variables = read_environment(proc)
        given = next((variables[name] for name in _RANKS if name in variables), "")
        return int(given) if re.fullmatch("[0-9]{1,9}", given) else None
    return None


def owners(proc: Path, root: Path = Path("/")) -> dict[str, str | None]:
    """Keys of a Process. Its cgroup comes first: any user may read that, and it cannot lie."""
    cgroups, variables = "", {}
    with suppress(OSError):
        cgroups = os.fsdecode((proc / "cgroup").read_bytes())
    with suppress(OSError):
        variables = read_environment(proc)
    job = _SLURM_JOB.search(cgroups)
    names = {
        "slurm_job": job[1] if job else variables.get("SLURM_JOB_ID"),
        "container": _container(cgroups, variables, root),
        "pod": _pod(cgroups, variables, root),
    }
    return {key: safe_text(name[:_LONGEST_NAME]) if name else None for key, name in names.items()}
