"""Names as Kineto writes them. The analyses go by these, so other formats' are made to match."""

import re

from gputop.model.trace import EventKind

_TORCH_SUFFIX_RE = re.compile(r", (seq|op_id) = \d")


def classify_annotation(text: str) -> tuple[int, str]:
    """Return the kind and name of an NVTX or ROCTx range. emit_nvtx makes one for an operator."""
    suffix = _TORCH_SUFFIX_RE.search(text)
    return (EventKind.OPERATOR, text[: suffix.start()]) if suffix else (EventKind.RANGE, text)


def copy_name(direction: str, source: str, destination: str) -> str:
    """Name a copy, as in "Memcpy HtoD (Pageable -> Device)"."""
    return f"Memcpy {direction} ({source} -> {destination})"
