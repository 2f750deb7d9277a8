"""Kineto's categories, and its usual events in a form that is quick to decode.

Most of the time of reading goes into making and freeing objects, so these have few fields. A block
with any other event in it is decoded as `ChromeEvent`s, which gives the same trace.
"""

from typing import Annotated, Literal

import msgspec

from gputop.formats.chrome.event import MAX_EXACT_FLOAT_US, KinetoArgs
from gputop.model.trace import EventKind

COUNTER_CATEGORY = "cuda_profiler_range"
# These repeat other events, or time something that is not work.
IGNORED_KIND = 255
_CATEGORIES_BY_KIND = {
    EventKind.KERNEL: "kernel",
    EventKind.COPY: "gpu_memcpy memcpy",
    EventKind.MEMSET: "gpu_memset memset",
    EventKind.CALL: "cuda_runtime cuda_driver runtime xpu_runtime mtia_runtime privateuse1_runtime",
    EventKind.RANGE: "user_annotation",
    EventKind.OPERATOR: "cpu_op operator",
    EventKind.FRAME: "python_function",
    IGNORED_KIND: f"trace gpu_user_annotation cuda_sync cuda_event overhead {COUNTER_CATEGORY}",
}
KIND_BY_CATEGORY = {
    spelling: int(kind)
    for kind, names in _CATEGORIES_BY_KIND.items()
    for name in names.split()
    for spelling in (name, name.title())
}

_USUAL_CATEGORIES = tuple(KIND_BY_CATEGORY.keys() - {COUNTER_CATEGORY})
_Time = int | Annotated[float, msgspec.Meta(gt=-MAX_EXACT_FLOAT_US, lt=MAX_EXACT_FLOAT_US)]


class _Event(msgspec.Struct, gc=False, tag_field="ph"):
    """An event whose phase chooses its class."""


class KinetoEvent(_Event, tag="X"):
    """A complete event of a known category, with times that lose no digit as numbers."""

    cat: Literal[_USUAL_CATEGORIES]  # type: ignore[valid-type]
    name: str
    pid: int
    tid: int
    ts: _Time
    dur: _Time
    args: KinetoArgs = KinetoArgs()


class _FlowStart(_Event, tag="s"):
    """The start of an arrow between two events."""


class _FlowEnd(_Event, tag="f"):
    """The end of an arrow."""


class _Instant(_Event, tag="i"):
    """A mark, such as that of an allocation."""


UsualEvent = KinetoEvent | _FlowStart | _FlowEnd | _Instant  # only the first is of any use
USUAL_EVENTS_DECODER = msgspec.json.Decoder(list[UsualEvent])
