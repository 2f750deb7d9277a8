"""Naming the frames of real programs, which print their own return addresses."""

import random
import shutil
import subprocess
import sys
import time

import pytest

from gputop.linux.process import ProcessHandle
from gputop.model.stacks import Frame
from gputop.profiler.source import dwarf, native
from gputop.profiler.source.native import NativeSymbolizer
from gputop.stacks.frames import find_line
from tests.support.containers import USER, as_user, need_root

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

DRIVER = r"""
#include <execinfo.h>
#include <stdio.h>
void cuLaunchKernel(void) {
    void *addresses[32];
    for (int count = backtrace(addresses, 32), n = 0; n < count; n++) printf("%p ", addresses[n]);
    puts("");
    fflush(stdout);
    while (getchar() != EOF) {}
}
"""
# The functions that nvcc would write, around those of the user. The counts prevent tail calls.
SOLVER = """void cuLaunchKernel(void);
volatile int count;
__attribute__((noinline)) void cudaLaunchKernel(void) { cuLaunchKernel(); count++; }
static inline void __device_stub__Z7diffusev(void) { cudaLaunchKernel(); count++; }
static inline void diffuse(void) { __device_stub__Z7diffusev(); count++; }
static inline void step(void) {
    diffuse();
    count++;
}
__attribute__((noinline)) void solve(void) __asm__("_ZN3sim5solveEv");
void solve(void) {
    step();
    count++;
}
"""
MAIN = """void _ZN3sim5solveEv(void);
int main(void) {
    _ZN3sim5solveEv();
    return 0;
}
"""
KERNEL = b"_Z7diffusev"


@pytest.fixture(autouse=True)
def no_time_limits(monkeypatch):
    monkeypatch.setattr(native, "SYMBOLS_TIME_LIMIT_S", 60)
    monkeypatch.setattr(native, "DWARF_TIME_LIMIT_S", 60)


@pytest.fixture
def build(folder):
    def gcc(*arguments):
        subprocess.run(["gcc", *arguments, f"-Wl,-rpath,{folder}"], cwd=folder, check=True)

    def build(flags, shared=False):
        for name, source in {"driver.c": DRIVER, "solver.c": SOLVER, "main.c": MAIN}.items():
            (folder / name).write_text(source)
        gcc("-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1")
        solver = ["solver.c", "-L.", "-l:libcuda.so.1"]
        if shared:
            gcc(*flags.split(), "-shared", "-fPIC", *solver, "-o", "libsolver.so")
            solver = ["-L.", "-lsolver"]
        gcc(*flags.split(), "main.c", *solver, "-o", "heat")
        return folder / "heat"

    return build


@pytest.fixture
def launch(start):
    """Starts a program. Gives its process, and a function that resolves its stack."""

    def launch(*command):
        job, line = start(*command)
        addresses = [int(word, 16) for word in line.split()]
        symbolizer = NativeSymbolizer(ProcessHandle(job.pid))
        return job, lambda: symbolizer.resolve([1, *addresses], KERNEL)

    return launch


def assert_unnamed(stack, program):
    assert all(frame.function.startswith("heat+0x") for frame in stack[:3])
    assert [(frame.file, frame.line) for frame in stack[:3]] == [(str(program), None)] * 3


@pytest.mark.parametrize(
    ("flags", "shared"),
    [
        ("-O0 -g", False),
        ("-O2 -g", False),
        ("-O2 -gdwarf-4 -no-pie", False),
        ("-O2 -g -gz -ffunction-sections -Wl,--gc-sections", False),
        ("-O2 -g", True),
    ],
)
def test_lines_and_inlined_calls(folder, build, launch, flags, shared):
    stack = launch(build(flags, shared))[1]()
    solver = str(folder / "solver.c")
    assert stack[:4] == (
        Frame("cudaLaunchKernel", solver, 3),
        Frame("step", solver, 7),
        Frame("solve", solver, 12),
        Frame("main", str(folder / "main.c"), 3),
    )
    assert find_line(stack)[0] == stack[1]


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        ("-O2", None),
        ("-O2 -s -rdynamic", None),
        ("-O2 -g", (dwarf, "MAX_DWARF_BYTES")),
        ("-O2 -g", (native, "DWARF_TIME_LIMIT_S")),
    ],
)
def test_functions_alone_without_dwarf(build, launch, monkeypatch, flags, limit):
    if limit:
        monkeypatch.setattr(*limit, 0)
    program = build(flags)
    names = "cudaLaunchKernel", "solve", "main"
    assert launch(program)[1]()[:3] == tuple(Frame(name, str(program), None) for name in names)


def test_offsets_without_symbols(build, launch):
    program = build("-O2 -s")
    stack = launch(program)[1]()
    assert_unnamed(stack, program)
    if "x86-64" in subprocess.getoutput(f"objdump -f {program}"):
        after_call = int(stack[1].function.removeprefix("heat+"), 16)
        assert program.read_bytes()[after_call - 5] == 0xE8


def test_a_job_that_has_ended(build, launch):
    job, resolve = launch(build("-O2 -g"))
    job.kill()
    job.wait()
    assert [frame.line for frame in resolve()[:4]] == [3, 7, 12, 3]


@pytest.mark.parametrize("change", ["deleted", "replaced", "overwritten"])
def test_another_file_at_the_path_gives_no_names(folder, build, launch, change):
    program = build("-O2 -g")
    other = shutil.copy(program, folder / "other")
    job, resolve = launch(program)
    if change == "overwritten":
        job.kill()
        job.wait()
        later_ns = time.time_ns()
        while shutil.copy(other, program).stat().st_ctime_ns <= later_ns:
            pass
    else:
        program.unlink()
    if change == "replaced":
        program.symlink_to(other)
    assert_unnamed(resolve(), program)


def test_a_binary_that_the_job_may_not_read(build, launch):
    need_root()
    program = build("-O2 -g")
    assert launch(*as_user(USER), program)[1]()[1].function == "step"
    program.chmod(0o711)
    assert_unnamed(launch(*as_user(USER), program)[1](), program)


def test_damage_costs_only_that_binary_its_names(folder, build, launch):
    program = build("-O2 -g", shared=True)
    library = folder / "libsolver.so"
    whole = library.read_bytes()
    unloaded = range(whole.index(b"GCC: ("), len(whole))
    rng = random.Random(0)
    for _ in range(20):
        damaged = bytearray(whole)
        for position in rng.sample(unloaded, 20):
            damaged[position] = rng.randrange(256)
        library.unlink()
        library.write_bytes(damaged)
        assert Frame("main", str(folder / "main.c"), 3) in launch(program)[1]()


def test_pyelftools_is_not_loaded_before_it_is_needed():
    code = """
import os, sys
from gputop.profiler.source import native, text
native.NativeSymbolizer(native.ProcessHandle(os.getpid())).resolve([], b"")
print("elftools" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


WORKER = """
import sys
from gputop.linux.privileges import UserRights
from gputop.profiler.source import dwarf, native
from gputop.service.workers.main import drop_privileges

native.SYMBOLS_TIME_LIMIT_S = native.DWARF_TIME_LIMIT_S = 60
uid, pid, *addresses = (int(word, 0) for word in sys.argv[1:])
drop_privileges(UserRights(uid, uid))
sys.meta_path.clear()
print(native.NativeSymbolizer(native.ProcessHandle(pid)).resolve(addresses, b"")[0].line)
"""


def test_a_worker_that_can_import_nothing(build, start):
    need_root()
    job, line = start(*as_user(USER), build("-O2 -g -gz"))
    command = [sys.executable, "-c", WORKER, str(USER), str(job.pid), *line.split()]
    assert subprocess.check_output(command, text=True) == "3\n"
