"""Every command in the manual's sh blocks is run, or is listed with the reason why it cannot be.

They run in a shell with no terminal, so those that would open the screen print its plain form. The
GPUs, the jobs, `python`, `torchrun`, `sudo`, `ssh`, and Slurm's commands are stand-ins, and the
examples' pid, job, hosts and port are replaced by the test's own.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pytest

from gputop.formats.chrome.writer import save_trace
from gputop.service.server.demo import jobs
from tests.fakes.machine import FAKES, GPUTOP, ROOT, wait_for
from tests.integration.docs.examples import SHELL, examples_in
from tests.support.kineto_jobs import start_fake_kineto, wait_for_polls
from tests.support.night import store_night
from tests.support.scraping import free_port
from tests.support.source_traces import llama_training

TRACES = ROOT / "tests/data/captures"
EXAMPLES = re.compile(r"\b711\b|\b81234\b|node\[01-16\],gpu7|localhost:9400|:9400")


def documented():
    blocks = "".join(example.text for example in examples_in(*SHELL))
    lines = blocks.replace("\\\n", "").splitlines()
    return {re.sub(r"(^|\s)#.*", "", line).strip() for line in lines} - {""}


def program(machine, name, script):
    (path := machine.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


# Each of these prepares the machine for a command, and returns what replaces the examples in it.


def nothing(machine):
    return {}


def a_job(machine):
    return {"711": machine.running().pid}


def a_job_and_sudo(machine):
    program(machine, "sudo", 'exec "$@"')
    return a_job(machine)


def a_pytorch_job(machine):
    machine.serve()
    return {"711": wait_for_polls(start_fake_kineto(machine)).pid}


def a_script(machine):
    """It shows what it was given, and then launches a few kernels."""
    job = f"echo burst 20 | LD_LIBRARY_PATH={machine.built} {machine.built}/job"
    program(machine, "python", f"env; {job}")
    program(machine, "torchrun", "env")
    return {}


def a_pytorch_script(machine):
    """It ends once gputop has answered its poll."""
    client = f"{sys.executable} -S {FAKES / 'kineto.py'}"
    orders = "while sleep 0.05; do echo answered; done"
    program(machine, "python", f"{orders} | {client} | grep -qv '^0' && echo answered")
    return {}


def a_recording(machine):
    (machine.folder / "gpus.jsonl").write_text(machine.run("--json", "--once").stdout)
    return {}


def traces(machine):
    (machine.folder / "logs").mkdir()
    for name in ("trace", "before", "after", "logs/rank0"):
        shutil.copy(TRACES / "tiny_ops.json.gz", machine.folder / f"{name}.json.gz")
    return {}


def a_trace_with_stacks(machine):
    save_trace(llama_training(), machine.folder / "step.json.gz")
    return {}


def shell_folders(machine):
    for folder in (
        ".local/share/bash-completion/completions",
        ".zfunc",
        ".config/fish/completions",
    ):
        (machine.folder / "home" / folder).mkdir(parents=True)
    return {}


def hosts(machine):
    (machine.folder / "hosts").write_text("made-up-a\n")
    return {"node[01-16],gpu7": "made-up[1-2]"}


def a_slurm_job(machine):
    number = 900_000_000 + os.getpid()  # so that no other job on this host has it
    program(machine, "squeue", f"echo '{number}|{number}|RUNNING|made-up1|None'")
    program(machine, "scontrol", f"echo 'JobId={number} JobName=train'")
    machine.job(SLURM_JOB_ID=str(number), RANK="0").order("train")
    return hosts(machine) | {"81234": number}


def demo_captures(machine):
    for name, job in (("slow", jobs.SLOW), ("cured", jobs.CURED)):
        machine.json("capture", "--demo", job.pid, "-o", f"{name}.json.gz")
    return {}


def a_night(machine):
    store_night(machine.history)
    return {}


def a_collector(machine):
    machine.serve()
    return {}


def a_port(machine):
    return {":9400": f"127.0.0.1:{free_port()}"}


def an_exporter(machine):
    address = a_port(machine)[":9400"]
    machine.serve("--prometheus", address)
    return {"localhost:9400": address}


class Run(NamedTuple):
    given: Callable
    says: str  # a pattern for what it prints, or else for the file that it `writes`
    writes: str | None = None
    endless: bool = False
    needs: str = "bash"


COMPLETIONS = "home/.local/share/bash-completion/completions/gputop"
RUN = {
    "gputop": Run(nothing, r"0 Stand-in +96%"),
    "gputop --demo": Run(nothing, r"DEMO +demo.*guest +5 .*96\.0G.*idle"),
    "gputop history --demo": Run(nothing, r"4101 slowed down.*slowing\.py:23"),
    "gputop usage --demo": Run(nothing, r"guest +[\d.]+ +[\d.]+ +9\d%"),
    "gputop capture --demo 4101 -o slow.json.gz": Run(nothing, "could save about 55%.*Saved"),
    "gputop capture --demo 4188 -o cured.json.gz": Run(nothing, "No findings.*Saved"),
    "gputop diff slow.json.gz cured.json.gz": Run(
        demo_captures, r"^Step: [^\n]*-54%, faster.*all 7, within the noise.*Gone: Waiting"
    ),
    "gputop --json --once --window 1s": Run(nothing, r'"sm_active_pct": ?86\.1'),
    "gputop --json -i 10 >> gpus.jsonl": Run(nothing, '"gpus".*\n', "gpus.jsonl", endless=True),
    "gputop --replay gpus.jsonl": Run(a_recording, r"RECORDING.*0 Stand-in +96%"),
    "gputop --replay gpus.jsonl --csv > gpus.csv": Run(a_recording, "^time,.*Stand-in", "gpus.csv"),
    "gputop capture 711 --shapes -o step.json.gz": Run(a_job, r"(?=.*job\.c:\d+)(?=.*step\.json)"),
    "gputop report step.json.gz --by line": Run(a_trace_with_stacks, r"train\.py:41 in main"),
    "gputop report step.json.gz --format folded > step.folded": Run(
        a_trace_with_stacks, r";LlamaMLP;.* \d+\n", writes="step.folded"
    ),
    "gputop capture 711 -d 2s": Run(a_job, r"(?=.*gemm)(?=.*captures/\S+\.json\.gz)"),
    "sudo gputop capture 711": Run(a_job_and_sudo, r"gemm.*Saved \S+\.json\.gz"),
    "gputop capture -d 3s -o before.json.gz": Run(a_job, r"gemm.*Saved \S+/before\.json\.gz"),
    "gputop capture -d 3s -o after.json.gz": Run(a_job, r"gemm.*Saved \S+/after\.json\.gz"),
    "gputop capture 711 --live": Run(a_job, "gemm", endless=True),
    "gputop capture 711 --iterations 5 --shapes": Run(a_pytorch_job, "gemm"),
    "gputop capture 711 --counters": Run(a_job, "Counters .* compute .*Roofline"),
    "gputop capture 711 --counters --metrics flops,cache --kernel 'flash|softmax'": Run(
        a_job, r"Counters [^\n]*\n[^\n]*\n +A +memory [^\n]* softmax\n\n"
    ),
    "gputop doctor 711": Run(a_job, r"ok +process +\d+ uses CUDA"),
    "gputop doctor --verbose 2> gputop.log": Run(nothing, "on Python .*: doctor", "gputop.log"),
    "gputop view logs/": Run(traces, "(?i)launch.*Kernels.*vectorized_elementwise"),
    "gputop report trace.json.gz --json | jq .findings": Run(traces, "launch_bound", needs="jq"),
    "gputop report trace.json.gz --format markdown": Run(traces, "\n## 1. Launch-bound"),
    "gputop diff before.json.gz after.json.gz": Run(traces, "0%, within the noise"),
    "gputop run -- torchrun --nproc-per-node 8 train.py": Run(a_script, "CUDA_INJECTION64_PATH="),
    "gputop run --capture -o first.json.gz -- python short.py": Run(
        a_script, r"(?=.*gemm)(?=.*first\.json\.gz)"
    ),
    "gputop run --capture --counters -- python short.py": Run(a_script, "FLOP/s.*gemm"),
    "gputop run --kineto -- python train.py": Run(a_pytorch_script, "answered"),
    "gputop run --print-env >> ~/.profile": Run(
        shell_folders, "export CUDA_INJECTION64_PATH=", "home/.profile"
    ),
    "gputop completion bash > ~/.local/share/bash-completion/completions/gputop": Run(
        shell_folders, "complete .* gputop", COMPLETIONS
    ),
    "gputop completion zsh > ~/.zfunc/_gputop": Run(
        shell_folders, "#compdef gputop", "home/.zfunc/_gputop"
    ),
    "gputop completion fish > ~/.config/fish/completions/gputop.fish": Run(
        shell_folders, "complete -c gputop", "home/.config/fish/completions/gputop.fish"
    ),
    "gputop --host 'node[01-16],gpu7'": Run(hosts, "made-up1 +2 +96%.*made-up2 +2 +96%"),
    "gputop --hostfile hosts --json": Run(hosts, '"made-up-a".*Stand-in', endless=True),
    "gputop why": Run(a_job, "HEALTHY"),
    "gputop why 711": Run(a_job, r"Healthy\. Process \d+ is running"),
    "gputop why --job 81234": Run(a_slurm_job, r"Process \d+ on made-up1 is running"),
    "gputop why --host 'node[01-16],gpu7'": Run(a_slurm_job, "on made-up2 is running"),
    "gputop --job 81234": Run(a_slurm_job, "made-up1 .*Stand-in"),
    "gputop capture --job 81234": Run(a_slurm_job, "1 rank on 1 host.*Saved"),
    "gputop serve --detach": Run(nothing, "To stop it: gputop serve --stop"),
    "gputop serve --stop": Run(a_collector, "Stopped the collector"),
    "gputop serve --capture-on slowdown": Run(nothing, "history is kept", endless=True),
    "gputop history --since 12h": Run(a_night, "slowed down.*Xid 31"),
    "gputop usage": Run(a_night, r"chi +9\.5 +9\.5 +100%"),
    "gputop usage --by job --since yesterday --csv": Run(a_night, "user,job,.*vllm serve"),
    "gputop serve --prometheus :9400": Run(a_port, "listening", endless=True),
    "curl localhost:9400/metrics": Run(an_exporter, "gputop_sample_fresh", needs="curl"),
}


class Excuse(NamedTuple):
    reason: str
    covered_by: str  # the test, or the script, that comes nearest to running it


WHEEL_TEST = "test_the_wheel_built_from_a_source_archive_does_the_main_job"
CONTAINER_TEST = "test_a_containers_command_opens_the_port_that_it_declares"
INSTALLS = Excuse("it would install from the network", WHEEL_TEST)
INSTALLS_FOR_ALL = Excuse("it would change the host", WHEEL_TEST)
SYSTEMD = Excuse("it would change the host, and needs systemd", "test_the_systemd_unit")
CONTAINER = Excuse("it needs Docker or a cluster; only its files are checked", CONTAINER_TEST)
NOT_RUN = {
    "pip install .": INSTALLS,
    'pip install "git+$URL"': INSTALLS,
    "pip install dist/gputop_trace-*.whl": INSTALLS,
    "make wheel": Excuse("it would replace the checkout's dist/", WHEEL_TEST),
    "sudo python3 -m venv /opt/gputop && sudo /opt/gputop/bin/pip install .": INSTALLS_FOR_ALL,
    "sudo ln -s /opt/gputop/bin/gputop /usr/local/bin/": INSTALLS_FOR_ALL,
    "sudo cp deploy/gputop.service /etc/systemd/system/": SYSTEMD,
    "sudo systemctl enable --now gputop": SYSTEMD,
    "docker build -f deploy/Dockerfile -t gputop:local .": CONTAINER,
    "docker run -d --gpus all --pid host -p 9400:9400 -v /etc/passwd:/etc/passwd:ro "
    '-e NODE_NAME="$(hostname)" gputop:local': CONTAINER,
    "kubectl apply -f deploy/daemonset.yml": CONTAINER,
}


def test_every_command_is_run_or_excused():
    assert sorted(documented()) == sorted([*RUN, *NOT_RUN])


@pytest.mark.parametrize("command", NOT_RUN)
def test_a_command_that_is_not_run_has_real_flags_files_and_targets(command):
    assert subprocess.run(["bash", "-n", "-c", command]).returncode == 0  # only parses it
    name, *words = shlex.split(command.removeprefix("sudo "))
    assert name != "gputop", "the stand-ins can run it"
    if name == "make":
        assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
    assert all((ROOT / word).exists() for word in words if word.startswith(("deploy/", "tests/")))


def test_what_covers_a_command_that_is_not_run_exists():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    named = {excuse.covered_by for excuse in NOT_RUN.values()}
    assert [n for n in named if f"def {n}(" not in tests and not (ROOT / n).exists()] == []


@pytest.mark.parametrize("command", RUN)
def test_a_command_does_what_the_manual_says(machine, command):
    run = RUN[command]
    if not shutil.which(run.needs):
        pytest.skip(f"needs {run.needs}")
    foreign = re.search(r"\b\d{3,}\b|\bnode[\d\[]|localhost", EXAMPLES.sub("", command))
    assert "--demo" in command or not foreign, (
        "it would reach a pid, job, host or port that is not the test's own"
    )
    (machine.folder / "bin").mkdir()
    program(machine, "gputop", f'exec {shlex.join(GPUTOP)} "$@"')
    for name in ("ssh", "srun"):  # whatever the host, they run their last word here
        program(machine, name, 'for word; do :; done; exec sh -c "$word"')
    machine.environment["PATH"] = f"{machine.folder / 'bin'}:{machine.environment['PATH']}"
    own = run.given(machine)
    command = EXAMPLES.sub(lambda example: str(own[example[0]]), command)

    printed = machine.folder / "printed"
    result = machine.folder / (run.writes or printed)

    def has_said():
        return result.exists() and re.search(run.says, result.read_text(), re.DOTALL)

    with printed.open("w") as output:
        shell = machine.start(
            command,
            program=["bash", "-o", "pipefail", "-c"],
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        if run.endless:
            wait_for(lambda: has_said() or shell.poll() is not None)
            assert shell.poll() is None, printed.read_text()
        else:
            assert shell.wait(60) == 0, printed.read_text()
        assert has_said(), printed.read_text()
    finally:
        if shell.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
