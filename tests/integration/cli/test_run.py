import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from gputop.errors.codes import FAILURES
from gputop.formats.chrome.saved import load_capture
from gputop.profiler.inject.attach import AGENT_PATH
from tests.fakes.machine import GPUTOP, wait_for

BOTH_MODES = pytest.mark.parametrize("mode", [["run", "--"], ["run", "--capture", "--"]])


def script(machine, *orders):
    """A shell command that runs the stand-in job through these orders."""
    lines = "".join(f"{order}\\n" for order in orders)
    return f"printf '{lines}' | LD_LIBRARY_PATH={machine.built} {machine.built}/job"


def start_job(machine, *options, **popen_options):
    """Start the stand-in job under `run --capture`. It takes its orders from gputop's stdin."""
    command = "env", f"LD_LIBRARY_PATH={machine.built}", machine.built / "job"
    arguments = "run", "--capture", "-o", "t.json", *options, "--", *command
    return machine.start(*arguments, stdin=subprocess.PIPE, **popen_options)


def send(gputop, *orders):
    print(*orders, sep="\n", file=gputop.stdin, flush=True)


def test_a_job_under_run_is_captured_where_ptrace_is_refused(machine):
    program = [machine.built / "no_ptrace", *GPUTOP]
    plain, prepared = machine.job(), machine.job(prefix=[*GPUTOP, "run", "--"])
    assert prepared.order("subscribed") == 0
    prepared.order("train")
    refused = machine.json("capture", plain.pid, program=program, status=1)["captures"][0]["error"]
    assert (refused["code"], "gputop run -- COMMAND" in refused["fix"]) == ("not_permitted", True)
    assert machine.json("capture", prepared.pid, program=program)["captures"][0]["report"][
        "kernels"
    ]
    prepared.finish()


def test_no_lines_reaches_the_agent(machine):
    variable = "GPUTOP_NO_LINES=1"
    assert variable in machine.run("run", "--no-lines", "--", "env").stdout.split()
    assert variable in machine.run("run", "--no-lines", "--print-env").stdout.split()
    assert variable not in machine.run("run", "--", "env").stdout.split()


@BOTH_MODES
def test_streams_descriptors_arguments_and_status_pass_through(machine, mode):
    text = 'cat; echo "$@" >&2; echo extra >&$0; exit 7'
    with (machine.folder / "extra").open("w") as extra:
        command = "bash", "-c", text, extra.fileno(), "--json", "--", "-o"
        gputop = machine.start(*mode, *command, stdin=subprocess.PIPE, pass_fds=[extra.fileno()])
        stdout, stderr = gputop.communicate("typed")
    assert (gputop.returncode, stdout, stderr.splitlines()[0]) == (7, "typed", "--json -- -o")
    assert (machine.folder / "extra").read_text() == "extra\n"


@BOTH_MODES
def test_the_environment_and_signal_state_are_the_callers(machine, mode):
    machine.environment.pop("LANG")  # Python would then set LC_CTYPE for itself
    given = machine.run(*mode, "env").stdout.splitlines()
    added = {line.partition("=")[0] for line in given} - set(machine.environment)
    assert {name for name in added if "GPUTOP" not in name} == {
        "CUDA_INJECTION64_PATH",
        "NVTX_INJECTION64_PATH",
    }
    masks = "-E", "Sig(Blk|Ign)", "/proc/self/status"
    ours, direct = machine.run(*mode, "grep", *masks), machine.run(*masks, program=["grep"])
    # glibc keeps signals 32 and 33 to itself.
    assert [line[-7:] for line in ours.stdout.splitlines()] == [
        line[-7:] for line in direct.stdout.splitlines()
    ]


@BOTH_MODES
@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_command_and_its_death_is_ours(machine, mode, signum):
    gputop = machine.start(*mode, "sh", "-c", "echo; exec sleep 60")
    gputop.stdout.readline()
    gputop.send_signal(signum)
    assert gputop.wait(20) == -signum


@pytest.mark.parametrize("way", ["typed", "to the group", "to gputop"])
def test_a_signal_reaches_the_command_once(machine, way):
    counter = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print(flush=True)
signal.sigwait([signal.SIGINT])
raise SystemExit(12 if signal.sigtimedwait([signal.SIGINT], 0.5) else 11)
"""
    terminal, inside = pty.openpty()
    program = ["setsid", "--ctty", *GPUTOP]
    arguments = "run", "--capture", "--", sys.executable, "-c", counter
    gputop = machine.start(*arguments, program=program, stdin=inside)
    gputop.stdout.readline()
    if way == "typed":
        os.write(terminal, b"\x03")
    else:
        (os.killpg if "group" in way else os.kill)(gputop.pid, signal.SIGINT)
    assert gputop.wait(20) == 11
    os.close(terminal), os.close(inside)


@BOTH_MODES
def test_a_command_that_cannot_run(machine, mode):
    missing, folder = machine.run(*mode, "no-such-[/x]"), machine.run(*mode, "./lib")
    assert (missing.returncode, folder.returncode) == (127, 126)
    assert FAILURES["command_not_run"][1] in missing.stderr
    assert "Cannot run no-such-[/x]: No such file" in missing.stderr


def test_another_tools_injection_is_not_replaced(machine):
    machine.environment["CUDA_INJECTION64_PATH"] = "/opt/nsight/libToolsInjection64.so"
    result = machine.run("run", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "")
    assert FAILURES["injection_taken"][1] in result.stderr


@pytest.mark.parametrize("form", [[], ["sbatch"]])
def test_the_printed_lines_prepare_any_job(machine, form):
    lines = machine.run("run", "--print-env", *form).stdout
    job = machine.job(prefix=["sh", "-c", f'{lines}exec "$0"'])
    assert "gputop-agent" in job.threads().values()
    job.finish()


def test_the_lines_for_a_pod(machine):
    lines = machine.run("run", "--print-env", "pod").stdout.splitlines()
    assert lines[1:4] == ["env:", "  - name: CUDA_INJECTION64_PATH", f'    value: "{AGENT_PATH}"']


def test_a_short_script_is_recorded_from_its_first_kernel_to_its_exit(machine):
    command = "sh", "-c", script(machine, "burst 1234", "long 50", "exit 3")
    result = machine.run("run", "--capture", "-o", "t.json.gz", "--", *command)
    assert (result.returncode, result.stdout) == (3, "0\n0\n")
    assert "1,235 kernels" in result.stderr
    trace = load_capture(machine.folder / "t.json.gz")
    assert (len(trace), trace.info.warnings) == (1235, ())


def test_the_duration_counts_from_the_first_kernel(machine):
    gputop = start_job(machine, "-d", "300ms")
    send(gputop, "sleep 600", "burst 5")
    assert any("the window closed before the process ended" in line for line in gputop.stderr)
    gputop.communicate("burst 70\n", timeout=60)
    assert (gputop.returncode, len(load_capture(machine.folder / "t.json"))) == (0, 5)


def test_a_process_that_starts_cuda_and_then_execs(machine):
    command = "env", "FAKE_EXEC=1", "sh", "-c", script(machine, "burst 5")
    assert machine.run("run", "--capture", "-o", "t.json", "--", *command).returncode == 0
    assert len(load_capture(machine.folder / "t.json")) == 5


def test_a_delay_skips_the_start(machine):
    gputop = start_job(machine, "--delay", "1s", "-d", "100ms")
    send(gputop, "named early", "repeat late")
    assert any("Saved" in line for line in gputop.stderr)
    assert set(load_capture(machine.folder / "t.json").names) == {"late"}
    gputop.communicate("exit 0\n", timeout=60)


def test_each_process_gets_a_file_on_one_time_axis_and_idle_ones_none(machine):
    jobs = script(machine, "burst 1"), script(machine, "sleep 1100", "burst 2"), script(machine)
    command = "sh", "-c", f"({' & '.join(jobs)}; wait) >/dev/null"
    result = machine.run("run", "--capture", "--json", "-o", "t.json", "--", *command)
    captures = json.loads(result.stdout)["captures"]
    assert sorted(capture["report"]["kernel_count"] for capture in captures) == [1, 2]
    files = [json.loads(path.read_text()) for path in machine.folder.glob("t.*.json")]
    assert (len(files), len({file["baseTimeNanoseconds"] for file in files})) == (2, 1)
    assert {file["distributedInfo"]["rank"] for file in files} == {0, 1}


def test_a_process_that_outlives_the_command_does_not_hold_up_the_end(machine):
    job = f"LD_LIBRARY_PATH={machine.built} {machine.built}/job <&3 >answers 2>&1"
    command = "sh", "-c", f"exec 3<&0; {job} & until [ -s answers ]; do sleep 0.05; done"
    gputop = machine.start(
        "run", "--capture", "-o", "t.json", "--", *command, stdin=subprocess.PIPE
    )
    send(gputop, "burst 9")
    assert gputop.wait(60) == 0
    assert len(load_capture(machine.folder / "t.json")) == 9
    send(gputop, "check")
    assert wait_for(lambda: (machine.folder / "answers").read_text() == "0\n1\n")


def test_no_trace_has_a_reason(machine):
    def run(*arguments):
        result = machine.run("run", "--capture", "--json", *arguments)
        assert result.returncode == 1
        return json.loads(result.stdout)

    assert run("--", "true")["error"]["code"] == "cuda_not_started"
    assert run("--", "sh", "-c", script(machine))["captures"][0]["error"]["code"] == "job_ended"
    late = run("--delay", "1m", "--", "sh", "-c", script(machine))
    assert late["captures"][0]["error"]["code"] == "delay_too_long"
    assert run("-o", "no/t.json", "--", "touch", "ran")["error"]["code"] == "output_unwritable"
    (machine.folder / "train.py").write_text("import torch")
    assert run("-o", "train.py", "--", "touch", "ran")["error"]["code"] == "output_exists"
    assert not (machine.folder / "ran").exists()


def test_the_trace_is_saved_as_its_window_closes_and_so_outlasts_a_kill(machine):
    environment = machine.environment | {"TMPDIR": str(machine.folder)}
    gputop = start_job(machine, "-d", "100ms", env=environment)
    send(gputop, "burst 5")
    assert any(f"Saved {machine.folder}/t.json" in line for line in gputop.stderr)
    gputop.kill()
    assert len(load_capture(machine.folder / "t.json")) == 5


def test_the_job_outlives_a_killed_gputop(machine):
    command = "sh", "-c", f"echo; read line; {script(machine, 'burst 5')} >answer"
    environment = machine.environment | {"TMPDIR": str(machine.folder)}
    gputop = machine.start(
        "run", "--capture", "--", *command, stdin=subprocess.PIPE, env=environment
    )
    gputop.stdout.readline()
    gputop.kill()
    gputop.wait(20)
    send(gputop, "go on")
    answer = machine.folder / "answer"
    assert wait_for(lambda: answer.exists() and answer.read_text() == "0\n")


def test_a_short_script_has_its_first_launches_measured(machine):
    loaded = "until grep -q numpy /proc/$PPID/maps; do sleep 0.05; done"  # before CUDA starts
    command = "sh", "-c", f"{loaded}; {script(machine, 'burst 2', 'named once')}"
    ran = machine.run(
        "run", "--capture", "--counters", "--metrics", "cache", "--json", "--", *command
    )
    report = json.loads(ran.stdout.splitlines()[-1])["captures"][0]["report"]
    assert (ran.returncode, report["kernel_count"]) == (0, 3)
    assert {each["name"] for each in report["counters"]} == {"gemm", "softmax", "once"}
    text = machine.run("report", next(machine.captures.iterdir())).stdout
    assert "Not every kernel has the figures of the preset cache" in text
    assert "the holds for counters look like gaps" in text
