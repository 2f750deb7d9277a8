"""The environment that has CUDA load the agent as a process starts, so that no ptrace is needed."""

import os
from collections.abc import Mapping

from gputop.errors.failure import GputopError
from gputop.profiler.inject.attach import AGENT_PATH

CUDA_INJECTION_ENV, NVTX_INJECTION_ENV = "CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"
# For `gputop run --capture`, as in agent/start.c: a datagram socket, and a Unix time in ns.
ANNOUNCE_SOCKET_ENV, CAPTURE_FROM_ENV = "GPUTOP_ANNOUNCE", "GPUTOP_CAPTURE_FROM"
WAITING_IN_CUINIT = b"H"  # the announcing process waits in cuInit for its capture


def find_other_injection(
    environment: Mapping[str, str], variable: str = CUDA_INJECTION_ENV
) -> str | None:
    path = environment.get(variable)
    return path if path and os.path.basename(path) != AGENT_PATH.name else None


def injection_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to this environment."""
    if path := find_other_injection(environment):
        raise GputopError("injection_taken", path=path)
    return {
        name: str(AGENT_PATH)
        for name in (CUDA_INJECTION_ENV, NVTX_INJECTION_ENV)
        if not find_other_injection(environment, name)
    }
