"""Who a process belongs to, and the host's own metrics, from folders like the kernel's."""

import pytest

from gputop.sources.processes.owners import read_owners
from tests.fakes.amdgpu import write

ID = "3f4e5d6c7b8a" + "0" * 52
UID = "8f2a1c9e-1111-2222-3333-444455556666"
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"


@pytest.mark.parametrize(
    ("cgroup", "environment", "expected"),
    [
        ("0::/user.slice/user-1000.slice/session-3.scope", "HOSTNAME=x", {}),
        ("4:cpu:/slurm/uid_1000/job_81234/step_0/task_0", "SLURM_JOB_ID=1", {"slurm_job": "81234"}),
        ("0::/system.slice/slurmstepd.scope/job_77/step_batch/user", "", {"slurm_job": "77"}),
        (
            "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0",
            "SLURM_JOB_ID=9",
            {"slurm_job": "9"},
        ),
        (f"0::/system.slice/docker-{ID}.scope", "", {"container": ID[:12]}),
        (f"1:cpu:/docker/{ID}\n0::/", "", {"container": ID[:12]}),
        (f"0::/machine.slice/libpod-{ID}.scope/container", "", {"container": ID[:12]}),
        ("0::/lxc.payload.web/init.scope", "", {"container": "web"}),
        ("0::/", "APPTAINER_NAME=a\x1b.sif", {"container": "a\\x1b.sif"}),
        (
            f"0::/kubepods.slice/{SLICE}/cri-containerd-{ID}.scope",
            "",
            {"container": ID[:12], "pod": UID},
        ),
        (
            f"0::/kubepods/pod{UID}/{ID}",
            "KUBERNETES_SERVICE_HOST=h\0HOSTNAME=llm-0",
            {"container": ID[:12], "pod": "llm-0"},
        ),
    ],
)
def test_owners(tmp_path, cgroup, environment, expected):
    (tmp_path / "cgroup").write_text(cgroup + "\n")
    (tmp_path / "environ").write_text(environment)
    assert {key: name for key, name in read_owners(tmp_path, tmp_path).items() if name} == expected


@pytest.mark.parametrize(
    ("title", "environment", "job"),
    [
        ("slurmstepd: [81234.0]\0\0", "", "81234"),
        ("slurmstepd: [81234.extern stepmgr]", "SLURM_JOB_ID=1", "81234"),
        ("", "SLURM_JOB_ID=9", "9"),
        ("", "", "sEKNKTV3WPV500"),
    ],
)
def test_a_cgroup_named_by_sluid_gives_the_jobs_id(tmp_path, title, environment, job):
    step = "system.slice/node1_slurmstepd.scope/sEKNKTV3WPV500/step_0"
    files = {
        "cgroup": f"0::/{step}/user/task_0\n",
        f"sys/fs/cgroup/{step}/slurm/cgroup.procs": "700\n701\n",
        "proc/701/cmdline": title,
    }
    write(tmp_path, files)
    (tmp_path / "environ").write_text(environment)
    assert read_owners(tmp_path, tmp_path)["slurm_job"] == job


def test_names_come_from_the_runtimes_where_they_can_be_read(tmp_path):
    (tmp_path / f"var/log/pods/ml_trainer-0_{UID}").mkdir(parents=True)
    files = {
        "cgroup": f"0::/{SLICE}/docker-{ID}.scope",
        f"var/lib/docker/containers/{ID}/config.v2.json": '{"Name": "/vllm"}',
    }
    write(tmp_path, files)
    assert read_owners(tmp_path, tmp_path) == {
        "slurm_job": None,
        "container": "vllm",
        "pod": "ml/trainer-0",
    }
