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


@pytest.mark.parametrize("prefix", [(), UNDER_RUN], ids=["agent", "both routes"])
def test_the_windows_begin_together(array, prefix):
    if prefix and not pytorch_traces_safely():
        pytest.skip("needs PyTorch 2.14")
    with task(1, "plain") as a, task(2, "decode") as b, task(3, "train", *prefix) as c:
        jobs = [*a.values(), *b.values(), *c.values()]
        for job in jobs:
            job.order("resume")
        for _ in range(2 if prefix else 5):
            result = capture("-d", "1s")
            routes = [(each["rank"], each["via"]) for each in result["captures"]]
            assert routes == [(1, "agent"), (2, "agent"), (3, "kineto" if prefix else "agent")]
            assert all(each["report"]["kernel_count"] > 10 for each in result["captures"])
            assert result["start_spread_us"] < 50_000
            assert first_kernels_spread_ms(result) < 500
        assert len(gputop_json("report", result["folder"])["devices"]) == 3
        for job in jobs:
            job.finish()


def test_a_rank_with_an_old_pytorch_is_left_alone_and_the_others_are_kept(array):
    if pytorch_traces_safely():
        pytest.skip("needs PyTorch before 2.14")
    with task(1, "plain") as a, task(2, "single") as b, task(3, "train", *UNDER_RUN) as c:
        jobs = [*a.values(), *b.values(), *c.values()]
        for job in jobs:
            job.order("resume")
        *kept, refused = capture("-d", "1s")["captures"]
        assert [each["report"]["kernel_count"] > 10 for each in kept] == [True, True]
        assert (refused["rank"], refused["error"]["code"]) == (3, "kineto_unsafe_stop")
        for job in jobs:
            job.finish()
