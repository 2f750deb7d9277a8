"""Faults planted in a real job of torchrun and Gloo on two hosts, found through ssh and Slurm."""

import shlex

import pytest

from gputop.fleet.targets import HostSelection
from tests.integration.tui.driver import open_app
from tests.support import planted_hangs as planted
from tests.support.kineto_jobs import needs_pytorch

pytestmark = [needs_pytorch, pytest.mark.timeout(300)]
# Ranks 0 and 1 are on node1, and rank 2 on node2.
_LAUNCH = """\
export GLOO_SOCKET_IFNAME=eth0
if [ "$(hostname)" = node1 ]; then set -- 0 2; else set -- 1 1; fi
exec {torchrun} --nnodes=2 --node-rank=$1 --nproc-per-node=$2 --master-addr=node1 \\
    --master-port={port} {script} {folder} 2>>{folder}/log
"""


def prepare(cluster, name, port):
    def signal(rank, pid, name):
        cluster.nodes[rank // 2].shell(f"kill -{name} {pid}")

    job = planted.PlantedJob(cluster.folder / name, 3, signal)
    words = {"torchrun": shlex.join(planted.TORCHRUN), "script": planted.SCRIPT, "port": port}
    (script := job.folder / "launch.sh").write_text(_LAUNCH.format(folder=job.folder, **words))
    return job, script


def check_every_fault(job, why):
    job.wait_until_running()
    planted.check_healthy(job, why)
    planted.check_sleeping(job, why, 2, "node2")
    planted.check_deadlock(job, why, 1, "node1")
    planted.check_stopped(job, why, 2, "node2")
    planted.check_skipped_then_killed(job, why, 1, "node1")


def test_through_ssh(cluster):
    job, script = prepare(cluster, "by-ssh", 29500)
    head, (first, second, _) = cluster.head, cluster.nodes
    for node in (first, second):
        node.start(script, program=["sh"])
    try:
        check_every_fault(job, lambda: head.json("why", "--host", "node[1-3]"))
        alone = second.json("why")
        assert (alone["verdict"], alone["missing_ranks"]) == ("unknown", [0, 1])
        cut_off = head.json("why", "--host", "node2,ssh://node1:9")
        assert (cut_off["verdict"], cut_off["culprits"][0]["host"]) == ("hung", "ssh://node1:9")
        assert [each["host"] for each in cut_off["unreachable"]] == ["ssh://node1:9"]
    finally:
        for node in (first, second):
            node.run("-KILL", "-f", "distributed_job", program=["pkill"])


async def test_w_in_the_fleet_view_covers_the_jobs_other_hosts(cluster, monkeypatch):
    monkeypatch.setenv("GPUTOP_SSH", cluster.ssh)
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "node2"}
    _, *nodes = cluster.nodes
    ranks = [node.running(RANK=str(number), **job) for number, node in enumerate(nodes)]
    nodes[1].shell(f"kill -STOP {ranks[1].pid}")
    try:
        async with open_app(fleet=HostSelection(("node2", "node3"))) as user:
            await user.sees("4 GPUs")
            await user.type("slash", "e", "2", "enter", "enter")
            await user.sees("0/2")
            await user.type("w")
            await user.sees("HUNG  2 ranks on 2 hosts", "Rank 1 on node3 is stopped by a signal")
    finally:
        for node, rank in zip(nodes, ranks, strict=True):
            node.shell(f"kill -KILL {rank.pid}")
            node.forget_processes()


def test_through_slurm(cluster):
    cluster.start_slurm()
    job, script = prepare(cluster, "by-slurm", 29501)
    number = cluster.submit(f"srun sh {script}", "-N2", "--ntasks-per-node=1")
    check_every_fault(job, lambda: cluster.head.json("why", "--job", number, "--reach", "srun"))
