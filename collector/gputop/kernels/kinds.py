"""Kernels that talk to other GPUs, by name."""

import re

COLLECTIVE = re.compile(
    r"[nr]ccl(?!CheckForNaN)|msccl|nvshmem|rocshmem|dpsk::ep|deep_ep|cross_device_reduce"
    r"|(?:(?<![a-z])all_?|(?<!sm)all)(?:reduce|gather|to_?all)|reduce_?scatter",
    re.I,
)
_WAITS_FOR_PEERS = re.compile(
    r"send_?recv|multimem|symm_?mem|userbuffers|p2p|barrier_kernel|(put|wait)_signal|signal_wait"
    r"|moe_?a2a|mnnvl",
    re.I,
)


def may_wait_for_peers(name: str) -> bool:
    """Wider than COLLECTIVE, since holding one of these up could hang the job."""
    return bool(COLLECTIVE.search(name) or _WAITS_FOR_PEERS.search(name))
