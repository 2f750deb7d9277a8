"""Each JSON example in the manual is an excerpt of what gputop prints."""

import json
from functools import reduce
from operator import or_
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
import pytest

from gputop.errors.failure import Failure
from gputop.model.check import Check
from gputop.model.diff import Diff
from gputop.model.kernel_rates import LiveKernels
from gputop.model.past import Account, Usage
from gputop.model.report import Report
from gputop.model.snapshot import Snapshot
from gputop.model.verdict import WhyReport
from gputop.store.catalogue import SavedCapture
from tests.fakes.machine import Machine
from tests.integration.docs.examples import Example, examples_in

JSON_EXAMPLES = examples_in("json")
MAX_DEPTH = 5  # some structs hold themselves


# The commands build these as dictionaries, so a test compares them with real output.
class CaptureEntry(msgspec.Struct):
    pid: int
    file: str
    earlier_file: str | None
    report: dict[str, Any]
    via: str
    cupti_attached: bool | None
    lasting_cost: str | None


class CaptureList(msgspec.Struct):
    schema: int
    folder: str
    size_bytes: int
    captures: list[SavedCapture]


class Checks(msgspec.Struct):
    schema: int
    ok: bool
    checks: list[Check]


class Failed(msgspec.Struct):
    error: Failure


# By the example's heading.
FORMATS = {
    "Snapshot": Snapshot,
    "Capture": msgspec.defstruct("Captures", [("captures", list[CaptureEntry])]),
    "The list of captures": CaptureList,
    "Report": Report,
    "Diff": Diff,
    "Live kernels": LiveKernels,
    "Why": WhyReport,
    "History": Account,
    "Usage": Usage,
    "Doctor": Checks,
    "Failure": Failed,
}


def excerpt_of(kind: Any, depth: int = MAX_DEPTH) -> Any:
    """Return the same type, except that its structs may lack keys and may have no unknown one."""
    if isinstance(kind, msgspec.StructMeta):
        fields = msgspec.structs.fields(kind) if depth else ()
        optional = [(field.name, excerpt_of(field.type, depth - 1), None) for field in fields]
        return msgspec.defstruct(kind.__name__, optional, forbid_unknown_fields=True)
    origin = get_origin(kind)
    if origin in (list, tuple, Union, UnionType):
        parts = tuple(excerpt_of(part, depth) for part in get_args(kind))
        return origin[parts] if origin in (list, tuple) else reduce(or_, parts)
    return str if kind is Path else kind


def test_each_format_has_an_example() -> None:
    assert [each.heading for each in JSON_EXAMPLES if each.page == "formats.md"] == list(FORMATS)


@pytest.mark.parametrize("example", JSON_EXAMPLES, ids=lambda example: example.heading)
def test_an_example_decodes_into_its_struct(example: Example) -> None:
    msgspec.json.decode(example.text, type=excerpt_of(FORMATS[example.heading]))


@pytest.mark.parametrize(
    "wrong",
    [{"where": {"row": 1}}, {"where": {"line": "1"}}, {"cause": "gremlins"}, {"kind": None}],
)
def test_an_unknown_key_or_a_wrong_value_deep_in_an_example_is_caught(wrong: object) -> None:
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"findings": [wrong]}, excerpt_of(Report))


def test_the_formats_that_have_no_struct_are_as_declared_here(machine: Machine) -> None:
    (entry,) = machine.json("capture", machine.running().pid)["captures"]
    printed = {
        CaptureEntry: entry,
        CaptureList: machine.json("captures"),
        Checks: machine.json("doctor"),
        Failed: machine.json("report", "absent", status=1),
    }
    for kind, value in printed.items():
        assert value.keys() == set(kind.__struct_fields__)
        msgspec.convert(value, excerpt_of(kind))


def test_the_failure_is_word_for_word_what_gputop_prints(machine: Machine) -> None:
    job = machine.job(listed=False)
    job.finish()
    (entry,) = machine.json("capture", job.pid, status=1)["captures"]
    (example,) = [each for each in JSON_EXAMPLES if each.heading == "Failure"]
    assert json.loads(example.text.replace("711", str(job.pid))) == {"error": entry["error"]}
