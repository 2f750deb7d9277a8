"""Calls that an older driver or binding may lack. Constants are NVML's own numbers."""

import warnings
from collections.abc import Sequence
from typing import Any

from gputop.base.text import safe_text

NOT_SUPPORTED, NOT_FOUND, UNKNOWN_ERROR = 3, 6, 999
FATAL_ERRORS = {15: "The GPU is lost: it has fallen off the bus", 16: "The GPU needs a reset"}
_VALUE_TYPES = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal")


def _import_pynvml() -> Any:
    """Whatever holds the name; open_driver checks it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # from the distribution named pynvml
            import pynvml
    except ImportError:
        return None
    return pynvml


pynvml = _import_pynvml()
# Newer bindings raise this for some missing calls, and it is no NVMLError.
_MissingVersionError: type[Exception] = getattr(pynvml, "NVMLLibraryMismatchError", LookupError)


def call_with_status(function: str, *arguments: object) -> tuple[Any, int]:
    """The answer or None, and NVML's status. It raises only if the GPU has failed."""
    try:
        if call := getattr(pynvml, function, None):
            return call(*arguments), 0
    except pynvml.NVMLError as error:
        if error.value in FATAL_ERRORS:
            raise
        return None, error.value
    except (UnicodeDecodeError, _MissingVersionError):
        pass
    return None, NOT_SUPPORTED


def call_or_none(function: str, *arguments: object) -> Any:
    return call_with_status(function, *arguments)[0]


def decode_text(value: str | bytes | None) -> str | None:
    return None if value is None else safe_text(value)


def valid_percent(value: int | None) -> int | None:
    return value if value is not None and value <= 100 else None


class NvmlDevice:
    """A GPU's handle, or a MIG instance's."""

    def __init__(self, handle: object) -> None:
        self.handle = handle

    def get(self, name: str, *arguments: object) -> Any:
        return call_or_none(f"nvmlDeviceGet{name}", self.handle, *arguments)

    def first(self, name: str) -> Any:
        """Of a call that gives a pair."""
        pair = self.get(name)
        return pair[0] if pair else None

    def memory(self) -> Any:
        # The first version counts the driver's reserve as used; nvidia-smi does not.
        return self.get("MemoryInfo", 0x02000028) or self.get("MemoryInfo")

    def fields(self, numbers: Sequence[int | tuple[int, int]]) -> list[int | None]:
        """A pair is a field and its scope."""
        return [
            getattr(field.value, _VALUE_TYPES[field.valueType])
            if field.nvmlReturn == 0 and field.valueType < len(_VALUE_TYPES)
            else None
            for field in self.get("FieldValues", numbers) or ()
        ] or [None] * len(numbers)
