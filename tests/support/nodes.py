"""Nodes with a network, a name and pids of their own, which run the real sshd and Slurm.

Each has stand-in GPUs, and finds its own folder at /run/node.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.fakes.machine import GPUTOP, Machine, wait_for

PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
PROGRAMS = "unshare", "nsenter", "ip", "ssh", "sshd", "slurmctld", "slurmd", "srun", "munged"
_NAMESPACES = "--net", "--pid", "--uts", "--mount"
# It ends with its input, and so with the tests, however they end. All in the node goes with it.
_INIT = """set -e
hostname "$1"; ip link set lo up; mount -t tmpfs tmpfs /run; mkdir /run/node /run/sshd
mount --bind "$2" /run/node
mount --bind "$3/hosts" /etc/hosts; mount --bind "$3/passwd" /etc/passwd
echo up; cat; true"""


def missing():
    return [name for name in PROGRAMS if not shutil.which(name, path=PATH)]


class Node(Machine):
    def __init__(self, built, shared, name):
        (folder := shared / name).mkdir()
        super().__init__(built, folder)
        self.name, self.shared = name, shared
        self.history = folder / f"state/history/{name}.db"
        self.environment = {
            "PATH": PATH,
            "HOME": "/run/node/home",
            "LANG": "C.UTF-8",
            "LD_LIBRARY_PATH": "/run/node/lib",
            "LD_PRELOAD": str(built / "libskew.so"),
            "GPUTOP_DCGM": "off",
            "GPUTOP_STATE_DIR": "/run/node/state",
            "GPUTOP_SYSFS": "/run/node/sys",
            "GPUTOP_SSH": f"ssh -F {shared}/ssh_config",
            "SLURM_CONF": str(shared / "slurm.conf"),
        }
        (folder / "home").mkdir()
        unshare = "unshare", *_NAMESPACES, "--mount-proc", "--fork", "--kill-child"
        holder = Machine.start(
            self, "bash", "-c", _INIT, "-", name, folder, shared, program=unshare,
            stdin=subprocess.PIPE, env={"PATH": PATH},
        )  # fmt: skip
        assert holder.stdout.readline() == "up\n", holder.stderr.read()
        self.pid = int(Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text())
        self.inside = [shutil.which("nsenter"), "-t", str(self.pid), *_NAMESPACES, f"--wd={folder}"]

    def start(self, *arguments, program=GPUTOP, **options):
        return super().start(*arguments, program=[*self.inside, *program], **options)

    def shell(self, script):
        result = self.run(script, program=["sh", "-ec"])
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def daemon(self, *command):
        with (self.folder / f"{command[0]}.log").open("a") as log:
            program = [shutil.which(command[0], path=PATH)]
            bare = {key: self.environment[key] for key in ("PATH", "SLURM_CONF")}
            return self.start(*command[1:], program=program, stdout=log, stderr=log, env=bare)

    def start_sshd(self, *lines, port=22):
        variables = " ".join(f'"{key}={value}"' for key, value in self.environment.items())
        config = self.folder / f"sshd_config.{port}"
        defaults = [
            f"Port {port}",
            f"HostKey {self.shared}/key",
            f"AuthorizedKeysFile {self.shared}/key.pub",
            "StrictModes no",
            "PidFile none",
            "MaxStartups 300",
            f"SetEnv {variables}",
        ]
        config.write_text("\n".join([*lines, *defaults, ""]))  # the first of a keyword counts
        self.daemon("sshd", "-D", "-e", "-f", config)
        wait_for(lambda: f"port {port}." in (self.folder / "sshd.log").read_text())

    def forget_processes(self):
        self._state.clear()
        (self.folder / "lib/state").write_text("")
        (self.folder / "started").write_text("")

    def plug(self, connected):
        self.shell(f"ip link set eth0 {'up' if connected else 'down'}")

    def running(self, order="train", **variables):
        """Start a stand-in job. Its `pid` is as the node sees it."""
        job = self.job(listed=False, prefix=[*self.inside, f"--wd={self.built}"], **variables)
        outer = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().strip()
        job.pid = int(Path(f"/proc/{outer}/status").read_text().split("NSpid:")[1].split()[1])
        job.order(order)
        self.list_process(job.pid)
        return job


class Cluster:
    """gputop runs on `head`, which has the switch."""

    def __init__(self, built, folder, count=3):
        self.built, self.folder = built, folder
        names = ["head", *(f"node{number + 1}" for number in range(count))]
        self._write_files(names)
        self.head, *self.nodes = (Node(built, folder, name) for name in names)
        self.head.shell(
            "ip link add sw type bridge; ip addr add 10.9.0.1/24 dev sw; ip link set sw up"
        )
        for number, node in enumerate(self.nodes, 2):
            # From outside, where the nodes' pids mean something.
            wire = f"ip link add {node.name} master sw up type veth peer name eth0 netns {node.pid}"
            command = "nsenter", "-t", str(self.head.pid), "--net", *wire.split()
            subprocess.run(command, check=True, env={"PATH": PATH})
            node.shell(f"ip addr add 10.9.0.{number}/24 dev eth0; ip link set eth0 up")
            node.start_sshd()
        self.ssh = f"{shlex.join(self.head.inside)} {self.head.environment['GPUTOP_SSH']}"

    def _write_files(self, names):
        folder = self.folder
        hosts = [f"10.9.0.{number} {name}" for number, name in enumerate(names, 1)]
        (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *hosts, ""]))
        users = [u for u in Path("/etc/passwd").read_text().splitlines() if u[:5] != "root:"]
        (folder / "passwd").write_text("\n".join(["root::0:0::/run/node/home:/bin/sh", *users, ""]))
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        (folder / "known_hosts").write_text(f"cluster {(folder / 'key.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"Include {folder}/ssh_config.*\nIdentityFile {folder}/key\nHostKeyAlias cluster\n"
            f"UserKnownHostsFile {folder}/known_hosts\nKexAlgorithms curve25519-sha256\n"
        )

    def start_slurm(self, count=2):
        folder, nodes = self.folder, self.nodes[:count]
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        (folder / "state").mkdir()
        (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=folder, count=count))
        for number in range(4):  # Slurm wants a device for each GPU, and never opens it
            (folder / f"gpu{number}").symlink_to("/dev/null")
        (folder / "gres.conf").write_text(_GRES_CONF.format(folder=folder))
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        self.head.daemon("munged", "-Ff", f"--socket={folder}/munge", *files)
        wait_for((folder / "munge").exists)
        self.head.daemon("slurmctld", "-D")
        wait_for(lambda: "Running as primary" in (self.head.folder / "slurmctld.log").read_text())
        for node in nodes:
            node.daemon("slurmd", "-D")
        wait_for(lambda: self.head.shell("sinfo -ho '%D %t'") == f"{count} idle", 30)

    def submit(self, script, *options):
        """Submit a batch job, and return its id."""
        result = self.head.run("--parsable", *options, "--wrap", script, program=["sbatch"])
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def ranks(self, orders, *options):
        """Start a job of stand-in ranks, each with the order at its rank, and return its id."""
        for node in self.nodes:
            node.forget_processes()
        (script := self.folder / "rank.sh").write_text(_RANK.format(built=self.built))
        job = self.submit(f"srun bash {script} {shlex.join(orders)}", *options)
        files = [node.folder / "started" for node in self.nodes]
        wait_for(lambda: "".join(f.read_text() for f in files).count("\n") == len(orders), 30)
        return job

    def close(self):
        for node in (self.head, *self.nodes):
            node.close()


_RANK = """\
shift $((rank = SLURM_PROCID + ${{SLURM_ARRAY_TASK_ID:-0}}))
echo "process $((rank % 2)) $$ 3221225472 91" >>/run/node/lib/state
cd {built}
LD_LIBRARY_PATH=$PWD exec ./job < <(echo "$1"; exec sleep 600) >>/run/node/started
"""
_GRES_CONF = """\
Name=gpu Type=big File={folder}/gpu[0-2]
Name=gpu Type=small File={folder}/gpu3
"""
_SLURM_CONF = """\
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir=/run/node/spool
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node[1-{count}] CPUs=4 RealMemory=2000 Gres=gpu:big:3,gpu:small:1
PartitionName=all Nodes=ALL Default=YES
"""
