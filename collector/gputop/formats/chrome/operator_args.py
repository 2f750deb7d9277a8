"""Keeps what Kineto recorded of each operator call: its inputs, and its place in autograd."""

import json
import re
from array import array
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from gputop.formats.chrome.event import RAW_NULL, KinetoArgs
from gputop.model.stacks import Operator
from gputop.stacks.operators import Input, TensorInput, describe_call

NO_SEQUENCE = -1
_MAX_INPUTS_BYTES = 1 << 16
_MAX_NUMBER = 1 << 63
_INTEGER_PATTERN = r"(?:-?\d{1,18}|True|False)"
_CONSTANT_RE = re.compile(rf"{_INTEGER_PATTERN}|\[{_INTEGER_PATTERN}(?:, {_INTEGER_PATTERN})*\]")
# Kineto names a tensor's type as the C++ compiler does, and other inputs in CamelCase.
_CPP_TYPES_BY_DTYPE = {
    "float16": "c10::Half",
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "int16": "short,short int",
    "int32": "int",
    "int64": "long,long int,long long,long long int,__int64",
    "uint8": "unsigned char",
    "uint16": "unsigned short,short unsigned int",
    "uint32": "unsigned int",
    "uint64": "unsigned long,long unsigned int",
    "bool": "bool",
    "complex32": "c10::complex<c10::Half>",
    "complex64": "c10::complex<float>",
    "complex128": "c10::complex<double>",
}
_DTYPES = {name: dtype for dtype, names in _CPP_TYPES_BY_DTYPE.items() for name in names.split(",")}


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < _MAX_NUMBER


def _parse_input(dims: Any, kind: Any, constant: Any) -> Input:
    if isinstance(kind, str) and (kind in _DTYPES or kind.startswith("c10::")):
        if not (isinstance(dims, list) and all(map(_is_count, dims))):
            raise ValueError("not a shape")
        return TensorInput(tuple(dims), _DTYPES.get(kind) or kind.removeprefix("c10::").lower())
    if not (isinstance(constant, str) and _CONSTANT_RE.fullmatch(constant)):
        return None
    words = constant.strip("[]").split(", ")
    numbers = tuple(int(word == "True") if word.isalpha() else int(word) for word in words)
    return numbers if constant.startswith("[") else numbers[0]


def _parse_operator(name: str, inputs: bytes) -> Operator:
    try:
        dims, kinds, constants = json.loads(inputs)
        if not (isinstance(dims, list) and isinstance(kinds, list)):
            return Operator(name)
        columns = zip_longest(dims, kinds, constants if isinstance(constants, list) else ())
        return describe_call(name, [_parse_input(*column) for column in columns])
    except (ValueError, RecursionError):
        return Operator(name)


class OperatorArgs:
    """A table with a row for each call that has arguments worth keeping. Row 0 has none."""

    def __init__(self) -> None:
        self.sequences = array("q", [NO_SEQUENCE])  # of the autograd node that it makes, or is
        self.forward_threads = array("q", [0])  # PyTorch's own number; 0 unless it is a node
        self._inputs = [b""]
        self.call_stacks = [""]  # as PyTorch wrote stacks before 1.12
        self._distinct: dict[bytes | str, Any] = {}
        self._operators: dict[tuple[str, bytes], Operator] = {}

    @property
    def has_shapes_or_stacks(self) -> bool:
        return any(self._distinct)

    def add(self, calls: list[KinetoArgs]) -> Iterator[tuple[int, int]]:
        """Keep the calls that have arguments, and yield the position and the new row of each."""
        intern = self._distinct.setdefault
        for position, args in enumerate(calls):
            if args.sequence is None and args.input_dims is RAW_NULL and not args.call_stack:
                continue
            inputs = b""
            if args.input_dims is not RAW_NULL:
                inputs = b"[%b,%b,%b]" % (args.input_dims, args.input_types, args.constants)
                inputs = intern(inputs, inputs) if len(inputs) <= _MAX_INPUTS_BYTES else b""
            stack = args.call_stack
            self._inputs.append(inputs)
            self.call_stacks.append(intern(stack, stack) if isinstance(stack, str) else "")
            self.sequences.append(args.sequence if _is_count(args.sequence) else NO_SEQUENCE)
            self.forward_threads.append(
                args.forward_thread if _is_count(args.forward_thread) else 0
            )
            yield position, len(self._inputs) - 1

    def extend(self, other: "OperatorArgs") -> int:
        """Append another table's rows, and return by how much their numbers have grown."""
        shift = len(self._inputs) - 1
        self.sequences += other.sequences[1:]
        self.forward_threads += other.forward_threads[1:]
        self._inputs += other._inputs[1:]
        self.call_stacks += other.call_stacks[1:]
        self._distinct |= other._distinct
        return shift

    def describe(self, name: str, row: int) -> Operator:
        """Return the operator of a call. It has no shapes if they are missing or garbled."""
        if (key := (name, self._inputs[row])) not in self._operators:
            self._operators[key] = _parse_operator(*key)
        return self._operators[key]
