"""Builds the environment in which CUDA loads the agent at start-up, so no ptrace is needed."""

import os
from collections.abc import Mapping

from gputop.errors.failure import GputopError
from gputop.profiler.inject.attach import AGENT_PATH

CUDA_INJECTION_ENV, NVTX_INJECTION_ENV = "CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"
# For `gputop run --capture` (agent/core/entry_points.c): a datagram socket, and a Unix time in ns.
ANNOUNCE_SOCKET_ENV, CAPTURE_FROM_ENV = "GPUTOP_ANNOUNCE", "GPUTOP_CAPTURE_FROM"
NO_LINES_ENV = "GPUTOP_NO_LINES"  # if set, the agent does not follow the making of graphs
WAITING_IN_CUINIT = b"H"  # the announcing process waits in cuInit for its capture


def find_other_injection(
    environment: Mapping[str, str], variable: str = CUDA_INJECTION_ENV
) -> str | None:
    """Return the path of another tool that this variable has CUDA or NVTX load, if any."""
    path = environment.get(variable)
    return path if path and os.path.basename(path) != AGENT_PATH.name else None


def injection_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to this environment. Raises if another tool is injected."""
    if path := find_other_injection(environment):
        raise GputopError("injection_taken", path=path)
    return {
        name: str(AGENT_PATH)
        for name in (CUDA_INJECTION_ENV, NVTX_INJECTION_ENV)
        if not find_other_injection(environment, name)
    }
