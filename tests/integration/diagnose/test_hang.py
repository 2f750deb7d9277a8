"""A diagnosis, as a client asks for it."""

import signal
import subprocess
import sys
import threading

import pytest

from gputop.diagnose import hang
from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.linux.procfs import read_stat
from gputop.model.capture import CaptureTarget
from gputop.model.diagnosis import GpuActivity
from gputop.profiler.host.stacks import find_py_spy
from gputop.service.client import connect
from tests.fakes.machine import wait_for

# A Python job whose GPU never answers. It names a thread as the driver would.
RANK = """
import ctypes, threading, time
def wait_for_allreduce():
    ctypes.CDLL(None).prctl(15, b"cuda-EvtHandlr")
    print(threading.get_native_id(), flush=True); time.sleep(600)
threading.Thread(target=wait_for_allreduce, name="reducer").start()
"""


async def test_a_hung_job_is_diagnosed_with_its_siblings_frames(machine):
    (script := machine.folder / "train.py").write_text(RANK)
    job, rank = machine.job(), machine.start(script, program=[sys.executable])
    thread_id = int(rank.stdout.readline())
    machine.set("dram", 0)
    machine.serve()
    async with connect(machine.socket) as client:
        alone = await client.diagnose(CaptureTarget(job.pid))
        diagnosis = await client.diagnose(CaptureTarget(job.pid), siblings=True)
        with pytest.raises(GputopError, match="There is no process"):
            await client.diagnose(CaptureTarget(job.pid, start_ticks=1))
    assert (alone.activity, alone.attach_starved) == (GpuActivity.SPINNING, None)
    assert ([state.pid for state in alone.processes], alone.stacks) == ([job.pid], ())
    assert [state.pid for state in diagnosis.processes] == [job.pid, rank.pid]
    main, reducer = diagnosis.stacks
    assert (main.pid, main.frames[-1].file) == (rank.pid, threading.__file__)
    known_id = thread_id if sys.version_info >= (3, 11) else None  # earlier ones do not keep it
    assert (reducer.thread_id, reducer.thread_name) == (known_id, "reducer")
    frame = reducer.frames[0]
    assert (frame.function, frame.file, frame.line) == ("wait_for_allreduce", str(script), 5)

    dump = [find_py_spy(), "dump", "--nonblocking", "--pid", str(rank.pid)]
    printed = subprocess.check_output(dump, text=True).partition("\n\n")[2].splitlines()
    assert list(diagnosis.processes[1].python_stack) == printed
    assert "gputop-agent" not in job.threads().values()


def test_a_stopped_rank_is_shown_with_its_siblings_and_stays_stopped(machine):
    stopped, sibling = machine.job(), machine.job()
    sibling.order("context")
    wait_for(ProcessHandle(sibling.pid).has_cuda_context)
    stopped.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: read_stat(stopped.pid).state == "T")
    diagnosis = hang.diagnose(stopped.pid, None, stacks=True, siblings=True)
    assert [state.pid for state in diagnosis.processes] == [stopped.pid, sibling.pid]
    assert read_stat(stopped.pid).state == "T"
    stopped.process.send_signal(signal.SIGCONT)
