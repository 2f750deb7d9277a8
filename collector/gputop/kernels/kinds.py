"""Kernels that talk to other GPUs, by name."""

import re

COLLECTIVE_KERNEL = re.compile(
    r"[nr]ccl(?!CheckForNaN)|msccl|nvshmem|rocshmem|dpsk::ep|deep_ep|cross_device_reduce"
    r"|(?:(?<![a-z])all_?|(?<!sm)all)(?:reduce|gather|to_?all)|reduce_?scatter",
    re.I,
)
_PEER_WAIT_KERNEL = re.compile(
    r"send_?recv|multimem|symm_?mem|userbuffers|p2p|barrier_kernel|(put|wait)_signal|signal_wait"
    r"|moe_?a2a|mnnvl",
    re.I,
)


def may_wait_for_peers(name: str) -> bool:
    """Wider than COLLECTIVE, since holding one of these up could hang the job."""
    return bool(COLLECTIVE_KERNEL.search(name) or _PEER_WAIT_KERNEL.search(name))
