"""gputop and a job inside one pid namespace, where the driver may give the host's pids."""

import json
import subprocess
import sys

import pytest

from tests.fakes.machine import ROOT

UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
INSIDE = """
import json, subprocess
from tests.gpu.rig import paused_jobs
def gputop(*arguments):
    return json.loads(subprocess.run(["gputop", *arguments, "--json"], stdout=-1).stdout)
monitor = subprocess.Popen(["gputop", "--json"], stdout=-1)
monitor.stdout.readline()
with paused_jobs("plain", "eager") as jobs:
    both = [p["pid"] for p in gputop("--once")["processes"]]
    assert both == sorted(job.pid for job in jobs.values()), both
    jobs["eager"].finish()
    job = jobs["plain"]
    job.order("resume")
    seen = {"pid": job.pid, "snapshot": gputop("--once"), "capture": gputop("capture")}
    job.finish()
print(json.dumps(seen))
"""


def test_the_job_is_listed_and_captured_by_its_local_pid():
    if subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs leave to make a pid namespace")
    seen = json.loads(subprocess.check_output([*UNSHARE, sys.executable, "-c", INSIDE], cwd=ROOT))
    print(seen["pid"], seen["snapshot"]["processes"])
    assert (seen["pid"], "./heat") in [
        (p["pid"], p["command"]) for p in seen["snapshot"]["processes"]
    ]
    (capture,) = seen["capture"]["captures"]
    assert capture["pid"] == seen["pid"]
    assert "diffuse" in [kernel["name"] for kernel in capture["report"]["kernels"]]
