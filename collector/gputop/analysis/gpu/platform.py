"""Tells the framework and the generation of the GPU, so that a remedy can fit them."""

import re
from enum import Enum, auto
from typing import TypeVar

import numpy as np

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.model.trace import TraceFormat

_Key = TypeVar("_Key")


class Framework(Enum):
    PYTORCH = auto()
    JAX = auto()
    OTHER = auto()


class Generation(Enum):
    """GPUs that are alike in what their tensor cores can do."""

    NO_TENSOR_CORES = auto()
    FP16_ONLY = auto()  # Volta and Turing
    GRAPHICS = auto()  # from Ampere on, those whose TF32 is at most twice as fast as fp32
    AMPERE = auto()
    HOPPER = auto()  # or later
    INSTINCT = auto()  # AMD's, from MI100


_GPU_NAMES = {
    Generation.NO_TENSOR_CORES: r"\b([KMP]\d{1,4}|GP100|GTX|TITAN Xp?|T\d{3,4}|MI[256][05])\b",
    Generation.FP16_ONLY: r"\b(G?V100S?|T4G?|TITAN (V|RTX)|RTX 20\d\d(?! Ada)|Quadro RTX)\b",
    Generation.GRAPHICS: r"\b(RTX|A(2|10G?|16|40)|L(4|20|40S?)|GB10)\b",
    Generation.AMPERE: r"\bA(30|100|800)\b",
    Generation.HOPPER: r"\b(G?H\d{2,3}|G?B[1-3]00)\b",
    Generation.INSTINCT: r"\bMI[1-9]\d\d",
}
# A kernel may be of an earlier generation than its GPU, so the latest comes first.
_GPU_KERNELS = {
    Generation.INSTINCT: r"^Cijk_.{0,200}_MI\d",
    Generation.HOPPER: r"sm_?(90|100)|nvjet",
    Generation.AMPERE: r"ampere_|sm_?80|cutlass_80",
    Generation.FP16_ONLY: r"volta_|turing_|sm_?7[05]|cutlass_7",
    Generation.NO_TENSOR_CORES: r"maxwell_",
}
_FRAMEWORK_KERNELS = {
    Framework.PYTORCH: r"at::native|2at6native|^triton_(poi|red|per|tem)_",
    Framework.JAX: r"^(loop|input|gemm)_\w*fusion|^wrapped_\w+$",
}


def _first_match(patterns: dict[_Key, str], texts: list[str]) -> _Key | None:
    matches = (key for key, each in patterns.items() if any(re.search(each, t) for t in texts))
    return next(matches, None)


@cached_on_index
def _names_on(index: TraceIndex, device: int) -> list[str]:
    used = np.flatnonzero(np.bincount(index.trace.name[index.events_by_device[device]]))
    return [index.trace.names[name] for name in used.tolist()]


@cached_on_index
def find_generation(index: TraceIndex, device: int) -> Generation | None:
    """Return the GPU's generation by its name, or else by its kernels'."""
    name = index.trace.gpu_of(device).name or ""
    if re.search(r"Radeon.* (RX|PRO|\d{3,4}[MS])\b", name, re.IGNORECASE):  # no speed-up is known
        return None
    by_name = _first_match(_GPU_NAMES, [name])
    return by_name or _first_match(_GPU_KERNELS, _names_on(index, device))


@cached_on_index
def find_framework(index: TraceIndex, device: int) -> Framework:
    trace = index.trace
    if by_kernels := _first_match(_FRAMEWORK_KERNELS, _names_on(index, device)):
        return by_kernels
    if any(
        site.operator and site.operator.name.startswith("aten::") for site in trace.stacks.sites
    ):
        return Framework.PYTORCH
    is_jax = any(origin and origin.format == TraceFormat.JAX for _, origin in trace.processes)
    return Framework.JAX if is_jax else Framework.OTHER
