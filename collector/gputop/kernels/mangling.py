"""Turns a kernel's symbol into its C++ name."""

import logging
import sys

from gputop.base.text import safe_text

if sys.version_info >= (3, 11):
    from pycxxfilt import demangle
else:
    from cpp_demangle import demangle

logger = logging.getLogger(__name__)


def strip_kd_suffix(symbol: str) -> str:
    """Remove the suffix of a kernel descriptor's symbol, by which ROCm may name a kernel."""
    return symbol.removesuffix(" [clone .kd]").removesuffix(".kd")


def demangle_name(name: str) -> str:
    try:
        return safe_text(demangle(name) or name) if name.startswith("_Z") else name
    except ValueError as error:
        logger.debug("Cannot demangle %s: %s", name, error)
        return name
