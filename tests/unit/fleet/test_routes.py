"""The commands of ssh and srun, and what their errors mean."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.base.hostlist import expand_hostlist
from gputop.fleet.routes import SrunRoute, SshRoute


@given(st.text("an-_.@:,[]019 $;'\"%\n=/", max_size=12))
def test_a_name_that_passes_is_no_option_and_no_shell_code(text):
    try:
        names = expand_hostlist(text)
    except ValueError:
        names = []
    for name in names:
        assert shlex.quote(name) == name
        assert not any(part.startswith("-") for part in name.split("@"))
        *options, dashes, host, script = SshRoute(name).command(None, 1)
        assert (options[0], dashes, host) == ("ssh", "--", name)
        assert script == SshRoute("other").command(None, 1)[-1]


@pytest.mark.parametrize("remote", [None, "~/my env/gputop"])
def test_the_login_shell_finds_gputop(tmp_path, monkeypatch, remote):
    (program := tmp_path / (remote or "~/.local/bin/gputop")[2:]).parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "$@"')
    program.chmod(0o755)
    script = SshRoute("a").command(remote, 0.5)[-1]
    said = subprocess.check_output(["/bin/sh", "-c", script], env={"HOME": tmp_path, "PATH": "/-"})
    assert said == b"serve --stdio -i 0.5\n"


@pytest.mark.parametrize(
    ("status", "stderr", "code"),
    [
        (
            1,
            "srun: error: Task launch failed: Communication connection failure",
            "host_unreachable",
        ),
        (1, "srun: error: Unable to create step: Access/permission denied", "step_refused"),
        (0, "gputop: The config is bad.\ngputop-status 1\n", "host_failed"),
    ],
)
def test_a_step_that_fails_is_explained(status, stderr, code):
    assert SrunRoute("a", "7").explain_failure(status, stderr).code == code


def test_a_step_takes_no_options_from_the_allocation_that_gputop_runs_in(monkeypatch):
    for name in ("SLURM_NTASKS", "SRUN_CPUS_PER_TASK", "SLURMD_DEBUG", "SLURM_CONF"):
        monkeypatch.setenv(name, "8")
    kept = [
        name for name in SrunRoute("a", "7").environment() if name.startswith(("SLURM", "SRUN"))
    ]
    assert kept == ["SLURM_CONF"]
