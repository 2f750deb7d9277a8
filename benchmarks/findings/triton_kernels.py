"""Kernels for the jobs. Triton finds a kernel's names among its module's globals."""

import triton
import triton.language as tl


@triton.jit
def decay(weights, factor):  # type: ignore[no-untyped-def]
    places = weights + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(places, tl.load(places) * factor)


@triton.jit
def decay_by_constant(weights, factor: tl.constexpr):  # type: ignore[no-untyped-def]
    places = weights + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(places, tl.load(places) * factor)
