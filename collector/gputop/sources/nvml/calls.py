"""Makes NVML calls that an older driver or binding may lack. Constants are NVML's own numbers."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

from gputop.base.suppress import log_once
from gputop.base.text import safe_text
from gputop.model.gpu import ALL_GPU_METRICS
from gputop.model.metrics import Refresh
from gputop.sources.reading import GpuFields

logger = logging.getLogger(__name__)

NOT_SUPPORTED, NOT_FOUND, TIMEOUT, UNKNOWN_ERROR = 3, 6, 10, 999
FATAL_ERRORS = {15: "The GPU is lost: it has fallen off the bus", 16: "The GPU needs a reset"}
_VALUE_TYPES = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal")
_MEMORY_V2 = 0x02000028
_QUERIES = {
    refresh: [(m.key, m.nvml) for m in ALL_GPU_METRICS if m.nvml and m.nvml.refresh is refresh]
    for refresh in Refresh
}


def _import_pynvml() -> Any:
    """Import whichever distribution holds the name; open_driver checks it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # from the distribution named pynvml
            import pynvml
    except ImportError as error:
        logger.debug("Cannot import pynvml: %s", error)
        return None
    return pynvml


pynvml = _import_pynvml()
# Newer bindings raise this for some missing calls, and it is no NVMLError.
_MissingVersionError: type[Exception] = getattr(pynvml, "NVMLLibraryMismatchError", LookupError)


def call_with_status(function: str, *arguments: object) -> tuple[Any, int]:
    """Return the answer or None, and NVML's status. Raise only if the GPU has failed."""
    try:
        if call := getattr(pynvml, function, None):
            return call(*arguments), 0
    except pynvml.NVMLError as error:
        if error.value in FATAL_ERRORS:
            raise
        if error.value != TIMEOUT:  # which only says that no event is waiting
            log_once(logger, "call", function, type(error).__name__)
        return None, error.value
    except (UnicodeDecodeError, _MissingVersionError) as error:
        log_once(logger, "call", function, type(error).__name__)
    return None, NOT_SUPPORTED


def call_or_none(function: str, *arguments: object) -> Any:
    return call_with_status(function, *arguments)[0]


def decode_text(value: str | bytes | None) -> str | None:
    return None if value is None else safe_text(value)


class NvmlDevice:
    """A GPU's handle, or a MIG instance's."""

    def __init__(self, handle: object) -> None:
        self.handle = handle

    def get(self, name: str, *arguments: object) -> Any:
        return call_or_none(f"nvmlDeviceGet{name}", self.handle, *arguments)

    def read_metrics(self, refresh: Refresh) -> GpuFields:
        """Make the calls that the table of metrics declares, in its order."""
        values = {}
        for key, query in _QUERIES[refresh]:
            if isinstance(query.call, str):
                value = self.get(query.call, *query.arguments)
            else:
                value = self.fields([query.call])[0]
            values[key] = query.convert(value) if query.convert and value is not None else value
        return values

    def memory(self) -> Any:
        # The first version counts the driver's reserve as used; nvidia-smi does not.
        return self.get("MemoryInfo", _MEMORY_V2) or self.get("MemoryInfo")

    def fields(self, numbers: Sequence[int | tuple[int, int]]) -> list[int | None]:
        """Read NVML's fields, each given by its id or by a pair of its id and scope."""
        return [
            getattr(field.value, _VALUE_TYPES[field.valueType])
            if field.nvmlReturn == 0 and field.valueType < len(_VALUE_TYPES)
            else None
            for field in self.get("FieldValues", numbers) or ()
        ] or [None] * len(numbers)
