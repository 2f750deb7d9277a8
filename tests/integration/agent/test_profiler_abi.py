"""The structs in the agent's range_profiler_abi.h, against the headers in NVIDIA's wheels."""

import re

import pytest

from tests.fakes.machine import ROOT
from tests.support.compiler import assert_claims
from tests.support.wheels import cupti_wheel

ABI = ROOT / "collector/agent/counters/range_profiler_abi.h"
VALUES = {
    "RANGE_PROFILER": "CUPTI_PROFILER_TYPE_RANGE_PROFILER",
    "METRIC_TYPES": "CUPTI_METRIC_TYPE__COUNT",
    "RANGE_EACH_KERNEL": "CUPTI_AutoRange",
    "RANGE_PUSHED": "CUPTI_UserRange",
    "REPLAY_BY_USER": "CUPTI_UserReplay",
}
HEADERS = (
    "cupti_target.h",
    "cupti_profiler_target.h",
    "cupti_profiler_host.h",
    "cupti_range_profiler.h",
)


def fields(body):
    return re.findall(r"(\w+)\s*[,;]", re.sub(r"//.*|/\*[\s\S]*?\*/", "", body))


def claims(theirs):
    """Field for field, in order. Theirs may have more at the end."""
    ours = ABI.read_text()
    yield from (f"(int)ABI_{name} == (int){value}" for name, value in VALUES.items())
    for function, struct, last in re.findall(r"EACH\((cupti\w+), (\w+), (\w+)\)", ours):
        other = re.search(rf"{function}\((\w+)", theirs)[1]
        body = re.search(rf"struct abi_{struct} {{([^}}]*)", ours)[1]
        own = fields(body.replace("HEAD", "size, reserved"))
        assert own[-1] == last
        known = fields(re.search(rf"struct {other}\s*{{([^}}]*)", theirs)[1])
        for a, b in zip(own, known[: len(own)], strict=True):
            yield f"offsetof(struct abi_{struct}, {a}) == offsetof({other}, {b})"
            yield f"sizeof(((struct abi_{struct} *)0)->{a}) == sizeof((({other} *)0)->{b})"


@pytest.mark.parametrize("release", ["12", "13"])
def test_parameters_match_nvidias_headers(release, tmp_path):
    wheels = cupti_wheel(release)
    theirs = "".join(next(wheels.rglob(name)).read_text() for name in HEADERS)
    for name in ("string", "vector"):  # some releases include these, and use neither
        (tmp_path / name).touch()
    folders = [f"-I{folder}" for folder in (tmp_path, *wheels.rglob("include"))]
    assert_claims(tmp_path, [*HEADERS, ABI], claims(theirs), *folders, "-w")
