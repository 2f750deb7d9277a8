"""The environment that has CUDA load the agent as a process starts, so that no ptrace is needed."""

import os
from collections.abc import Mapping

from gputop.errors.failure import GputopError
from gputop.profiler.inject.attach import AGENT

CUDA, NVTX = "CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"
# For `gputop run --capture`, as in agent/start.c: a datagram socket, and a Unix time in ns.
ANNOUNCE, CAPTURE_FROM = "GPUTOP_ANNOUNCE", "GPUTOP_CAPTURE_FROM"
HELD = b"H"  # the announcing process waits in cuInit for its capture


def other_tool(environment: Mapping[str, str], variable: str = CUDA) -> str | None:
    path = environment.get(variable)
    return path if path and os.path.basename(path) != AGENT.name else None


def variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to this environment."""
    if path := other_tool(environment):
        raise GputopError("injection_taken", path=path)
    return {name: str(AGENT) for name in (CUDA, NVTX) if not other_tool(environment, name)}
