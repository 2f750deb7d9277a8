"""One window across several collectors, with real jobs. ssh and squeue are stand-ins."""

import os

import pytest

from tests.gpu.commands import gputop_json
from tests.gpu.rig import paused_jobs, pytorch_traces_safely

UNDER_RUN = "gputop", "run", "--kineto", "--"


@pytest.fixture
def array(tmp_path, monkeypatch):
    """Jobs 71 to 73, the tasks of array 70, each have a collector of their own."""
    (tmp_path / "squeue").write_text(
        '#!/bin/sh\nfor n in 1 2 3; do echo "7$n|70_$n|RUNNING|node$n|None"; done'
    )
    (tmp_path / "ssh").write_text('#!/bin/sh\nfor word; do :; done; exec sh -c "$word"')
    for program in tmp_path.iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), os.pathsep)


def task(number, name, *prefix):
    return paused_jobs(name, prefix=("env", f"SLURM_JOB_ID=7{number}", f"RANK={number}", *prefix))


def capture(*options):
    result = gputop_json("capture", "--job", 70, "--reach", "ssh", *options)
    print(result["start_spread_us"], [(c.get("via"), c.get("error")) for c in result["captures"]])
    return result


def first_kernels_spread_ms(result):
    starts = [c["report"]["start_ns"] for c in result["captures"]]
    print(f"first events within {(max(starts) - min(starts)) / 1e6:.1f} ms")
    return (max(starts) - min(starts)) / 1e6


@pytest.mark.parametrize("prefix", [(), UNDER_RUN], ids=["agent", "one rank polls"])
def test_the_windows_begin_together(array, prefix):
    third = "kineto" if prefix and pytorch_traces_safely() else "agent"
    with task(1, "plain") as a, task(2, "decode") as b, task(3, "train", *prefix) as c:
        jobs = [*a.values(), *b.values(), *c.values()]
        for job in jobs:
            job.order("resume")
        for _ in range(2 if prefix else 5):
            result = capture("-d", "1s")
            routes = [(each["rank"], each["via"]) for each in result["captures"]]
            assert routes == [(1, "agent"), (2, "agent"), (3, third)]
            assert all(each["report"]["kernel_count"] > 10 for each in result["captures"])
            assert result["start_spread_us"] < 50_000
            assert first_kernels_spread_ms(result) < 500
        assert len(gputop_json("report", result["folder"])["devices"]) == 3
        for job in jobs:
            job.finish()
