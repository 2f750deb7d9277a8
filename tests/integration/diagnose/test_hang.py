"""What a capture shows of a job that it finds stuck."""

import signal
import subprocess
import sys

from gputop.diagnose import hang
from gputop.linux.process import ProcessHandle
from gputop.linux.procfs import read_stat
from gputop.profiler.host.py_spy import find_py_spy
from tests.fakes.machine import wait_for

# A Python job whose GPU never answers. It names a thread as the driver would.
RANK = """
import ctypes, threading, time
def wait_for_allreduce():
    ctypes.CDLL(None).prctl(15, b"cuda-EvtHandlr")
    print(threading.get_native_id(), flush=True); time.sleep(600)
threading.Thread(target=wait_for_allreduce, name="reducer").start()
"""


def test_a_stuck_jobs_siblings_have_their_stacks_as_py_spy_prints_them(machine):
    (script := machine.folder / "train.py").write_text(RANK)
    job, rank = machine.job(), machine.start(script, program=[sys.executable])
    rank.stdout.readline()

    def stacks_at_rest():
        dump = [find_py_spy(), "dump", "--nonblocking", "--pid", str(rank.pid)]
        text = subprocess.run(dump, capture_output=True, text=True).stdout.partition("\n\n")[2]
        return "_shutdown" in text and "(active" not in text and text.splitlines()

    printed = wait_for(stacks_at_rest)
    diagnosis = hang.diagnose(job.pid, None, stacks=True, siblings=True)
    assert [state.pid for state in diagnosis.processes] == [job.pid, rank.pid]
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
