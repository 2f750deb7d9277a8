"""The shape of a reader, and how readers are found.

Any module in `gputop.formats` that sets `READER` is a reader: to a `FileReader` for a kind of file,
or to a `sqlite.SchemaReader` for a profiler's tables in a SQLite file.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from gputop import formats
from gputop.formats.builder import TraceBuilder
from gputop.formats.source import InputFile

_Input = TypeVar("_Input")


@dataclass(frozen=True)
class Reader(Generic[_Input]):
    """Reads one format. The first reader that recognises an input, by `order`, reads it."""

    name: str
    recognises: Callable[[_Input], bool]
    read: Callable[[_Input], TraceBuilder]
    order: int = 0  # higher for one whose test may also accept other readers' input


class FileReader(Reader[InputFile]):
    """Reads a kind of file, which it recognises by `InputFile.head`."""


_Kind = TypeVar("_Kind", bound=Reader[Any])


@cache
def _declared_readers() -> list[Reader[Any]]:
    found = pkgutil.walk_packages(formats.__path__, f"{formats.__name__}.")
    modules = [importlib.import_module(module.name) for module in found]
    readers = [module.READER for module in modules if hasattr(module, "READER")]
    return sorted(readers, key=lambda reader: (reader.order, reader.name))


def find_readers(kind: type[_Kind]) -> list[_Kind]:
    """Return the readers of this kind, in the order in which to try them."""
    return [reader for reader in _declared_readers() if isinstance(reader, kind)]
