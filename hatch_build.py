"""Compiles the agent while the package is built, with the compiler from PyPI's ziglang."""

import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
AGENT = ROOT / "collector/gputop/profiler/inject/libgputop_agent.so"
MACHINES = ("x86_64", "aarch64")
WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror")


def build_agent(machine: str, output: Path) -> None:
    """Build for glibc 2.17, so that the agent loads in any job's container."""
    if sys.platform != "linux" or machine not in MACHINES:
        raise SystemExit(f"gputop needs Linux on {' or '.join(MACHINES)}, not {machine}.")
    sources = sorted(str(path) for path in (ROOT / "collector/agent").glob("*/*.c"))
    partial = output.with_suffix(".partial.so")
    command = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.2.17"]
    command += ["-std=gnu11", "-O2", "-s", "-shared", "-fPIC", "-fvisibility=hidden", *WARNINGS]
    command += ["-Wl,-z,defs", "-Wl,-z,now", "-Wl,-z,nodelete", "-Wl,-soname,libgputop_agent.so"]
    subprocess.run([*command, *sources, "-ldl", "-lpthread", "-o", str(partial)], check=True)
    partial.replace(output)


class AgentBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        machine = platform.machine()
        build_agent(machine, AGENT)
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_2_17_{machine}"


if __name__ == "__main__":
    build_agent(platform.machine(), AGENT)
