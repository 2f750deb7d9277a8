"""C++ names as their authors wrote them."""

import sys

from gputop.base.text import safe_text

if sys.version_info >= (3, 11):
    from pycxxfilt import demangle
else:
    from cpp_demangle import demangle


def strip_kd_suffix(symbol: str) -> str:
    """ROCm may name a kernel by its descriptor's symbol, which has this ending."""
    return symbol.removesuffix(" [clone .kd]").removesuffix(".kd")


def demangle_name(name: str) -> str:
    try:
        return safe_text(demangle(name) or name) if name.startswith("_Z") else name
    except ValueError:
        return name
