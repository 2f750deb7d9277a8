"""Runs every Python and config example in the user docs, against the stand-ins.

test_commands.py runs the shell examples, and test_json.py checks the JSON.
"""

import doctest
import re
import shutil
import subprocess
import sys

import pytest

from gputop.cli.arguments import parse_arguments
from gputop.cli.output.screen import resolve_tui_config
from tests.fakes.machine import ROOT
from tests.integration.docs.examples import (
    EXAMPLES,
    FENCED,
    PYTHON,
    SHELL,
    USER_PAGES,
    examples_in,
)

# What the timing examples take for granted. PyTorch and Triton are stand-ins that launch kernels;
# tests/gpu runs gputop.bench with the real ones.
TIMING_SETUP = """
import ctypes, gputop
from types import SimpleNamespace

cuda = ctypes.CDLL("libcuda.so.1")
ctypes.CDLL("libcupti.so.13")

def kernel(name, us):
    def launch():
        cuda.fake_kernel(name.encode(), us * 1000)
    return launch

def operator(name):
    return lambda tensor: kernel(f"{name}_on_{tensor.device}", 3)()

def autotune(configs, key, do_bench):
    return lambda function: [do_bench(kernel("double", us), (0.5, 0.2, 0.8)) for us in configs]

launch_triton_kernel, step, configs = kernel("double", 7), kernel("gemm", 20), [4, 8]
triton = SimpleNamespace(autotune=autotune, jit=lambda function: function)
tl = SimpleNamespace(constexpr=int)
torch = SimpleNamespace(
    randn=lambda size, device: SimpleNamespace(device=device),
    **{name: operator(name) for name in ("relu", "tanh", "sigmoid")},
)
"""


def run_timing(machine, source):
    environment = machine.environment | {"LD_LIBRARY_PATH": str(machine.built), "FAKE_DEVICES": "2"}
    return run_python(machine, TIMING_SETUP + source, env=environment)


def run_python(machine, source, **options):
    result = machine.run(program=[sys.executable, "-W", "error", "-c", source], **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def without_numbers(text):
    number = r"[+-]?[\d.,]+(%| [nµm]?s\b)?"
    return [re.sub(number, "N", line).split() for line in text.splitlines()]


def check_watching_and_capturing(machine, source):
    job = machine.running()
    source, replaced = re.subn(r"\b711\b", str(job.pid), source)
    assert replaced, "it would capture a process that is not the test's own"
    lines = run_python(machine, source).splitlines()
    assert lines[0] == "NVIDIA Stand-in 96 86.1"
    assert lines[-2:] == ["gemm", "gemm"]
    job.finish()


def check_comparison(machine, session):
    (example,) = doctest.DocTestParser().get_examples(session)
    printed = run_timing(machine, f"exec(compile({example.source!r}, 'example', 'single'))")
    assert without_numbers(printed) == without_numbers(example.want)
    assert printed.startswith("7 µs on the GPU")


def check_autotune(machine, source):
    printed = run_timing(machine, f"{source}print(double, cuda.fake_flushes() > 0)")
    assert printed == f"{[[0.004] * 3, [0.008] * 3]} True\n"


def check_bench_many(machine, source):
    printed = run_timing(machine, f"{source}for t in timings: print(t.device, t.kernels[0].name)")
    assert printed.splitlines() == ["0 relu_on_cuda:0", "1 tanh_on_cuda:1", "0 sigmoid_on_cuda:0"]


def check_trace(machine, source):
    assert re.match(r"(?s)1 kernel, 20 µs.*gemm", run_timing(machine, source))
    assert machine.json("report", "step.json.gz")["kernel_time_us"] == 20


# By the example's first line.
PYTHON_CHECKS = {
    "import gputop": check_watching_and_capturing,
    ">>> gputop.bench(launch_triton_kernel, compare=True)": check_comparison,
    "def timer(call, quantiles):": check_autotune,
    "timings = gputop.bench_many(": check_bench_many,
    "with gputop.trace() as t:": check_trace,
}


def test_every_example_is_found_and_is_in_a_language_that_is_tested():
    unpaired = [p.name for p in USER_PAGES if re.search("```|~~~", FENCED.sub("", p.read_text()))]
    assert unpaired == []
    # "text" is sample output, which there is no way to run.
    assert examples_in(*SHELL, *PYTHON, "toml", "json", "yaml", "text") == EXAMPLES


def test_every_python_example_has_one_check():
    assert sorted(example.first_line for example in examples_in(*PYTHON)) == sorted(PYTHON_CHECKS)


@pytest.mark.parametrize("example", examples_in(*PYTHON), ids=str)
def test_a_python_example_does_what_the_manual_says(machine, example):
    PYTHON_CHECKS[example.first_line](machine, example.text)


@pytest.mark.parametrize("example", examples_in("toml"), ids=str)
def test_a_config_example_is_accepted(machine, example):
    (path := machine.folder / "config.toml").write_text(example.text)
    result = machine.run("--demo", "--once", "--config", path)
    assert (result.returncode, result.stderr) == (0, "")
    # Only the screen checks the keys.
    assert resolve_tui_config(parse_arguments(["--config", str(path)])) != resolve_tui_config(
        parse_arguments([])
    )


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool: apt install prometheus")
@pytest.mark.parametrize("example", examples_in("yaml"), ids=str)
def test_a_yaml_example_is_a_valid_prometheus_config(tmp_path, example):
    """promtool only reads the files: it reaches none of the example's hosts."""
    shutil.copy(ROOT / "deploy/alerts.yml", tmp_path)
    (tmp_path / "prometheus.yml").write_text(example.text)
    command = "promtool", "check", "config", "prometheus.yml"
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"[1-9]\d* rules found", result.stdout)
