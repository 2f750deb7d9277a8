import pytest

from gputop.model.stacks import Frame
from gputop.stacks.waits import find_collective, find_phase, find_wait

PYTHON = "/usr/lib/python3.12"
TORCH = "/venv/lib/python3.12/site-packages/torch"


def stack(*inner, text=None, function="train"):
    """The user's frame, under these frames as "file:function", from the innermost."""
    frames = (Frame(each.rpartition(":")[2], each.rpartition(":")[0], 1) for each in inner)
    return *frames, Frame(function, "/home/ml/train.py", 9, text=text)


GATHER = stack(
    f"{TORCH}/distributed/distributed_c10d.py:all_gather",
    f"{TORCH}/distributed/c10d_logger.py:_exception_logger.<locals>.wrapper",
    f"{TORCH}/distributed/distributed_c10d.py:all_gather_object",
    f"{TORCH}/distributed/c10d_logger.py:wrapper",
)
SELECT = f"{PYTHON}/selectors.py:EpollSelector.select"
READER = [f"{PYTHON}/multiprocessing/{f}" for f in ("synchronize.py:__enter__", "queues.py:get")]
LOADER = f"{TORCH}/utils/data/dataloader.py:_MultiProcessingDataLoaderIter._try_get_data"


@pytest.mark.parametrize(
    ("frames", "state", "kernel_function", "expected"),
    [
        (GATHER, "S", "futex_wait", "collective"),
        (GATHER, "R", "", "collective"),
        (GATHER, "T", "do_signal_stop", "stopped"),
        (GATHER, "t", "ptrace_stop", "debugger"),
        (stack(text="work.wait()"), "S", "futex_wait", "collective"),
        (stack(text="comm.Allreduce(a, b)"), "R", "", "collective"),
        (stack(f"{TORCH}/autograd/graph.py:_engine_run_backward"), "S", "", "backward"),
        (stack(text="total += loss.item()"), "R", "", "gpu"),
        (stack(SELECT, LOADER), "S", "do_poll", "loader"),
        (stack(f"{PYTHON}/threading.py:Event.wait", text="done.wait()"), "S", "", "queue"),
        (stack(text="with self._lock:"), "S", "futex_wait", "lock"),
        (stack(f"{PYTHON}/logging/__init__.py:Handler.acquire"), "S", "futex_wait", "lock"),
        (stack(*READER), "S", "futex_wait", "queue"),
        (stack(SELECT, f"{PYTHON}/subprocess.py:Popen._communicate"), "S", "do_poll", "child"),
        (stack(), "S", "locks_lock_inode_wait", "lock"),
        (stack(), "D", "folio_wait_bit_common", "disk"),
        (stack(), "D", "rpc_wait_bit_killable", "network_file_system"),
        (stack(), "S", "request_wait_answer", "network_file_system"),
        (stack(), "D", "os_acquire_rwlock_write", "driver"),
        (stack(), "S", "hrtimer_nanosleep", "sleep"),
        (stack(text="time.sleep(1)"), "S", "do_select", "sleep"),  # before Python 3.11
        (stack(f"{PYTHON}/ssl.py:SSLSocket.read"), "S", "do_poll", "network"),
        (stack(f"{PYTHON}/subprocess.py:Popen._try_wait"), "S", "do_wait", "child"),
        (stack(SELECT, f"{PYTHON}/socketserver.py:BaseServer.serve_forever"), "S", "", "requests"),
        (stack(SELECT, f"{PYTHON}/asyncio/base_events.py:run_forever"), "S", "", "requests"),
        (stack(f"{PYTHON}/cmd.py:cmdloop", f"{PYTHON}/pdb.py:interaction"), "S", "", "debugger"),
        ((*stack(), *stack(f"{PYTHON}/bdb.py:Bdb.run", f"{PYTHON}/pdb.py:main")), "R", "", None),
        ((*stack(text="sleep(9)"), *stack("server.py:serve_forever")), "S", "", "sleep"),
        (stack(text="with open(name) as file:"), "S", "futex_wait", None),
        ((), "S", "futex_wait", None),
    ],
)  # fmt: skip
def test_what_a_thread_waits_on(frames, state, kernel_function, expected):
    assert find_wait(frames, True, state, kernel_function) == expected


def test_a_collective_is_named_as_the_user_called_it_and_needs_a_distributed_job():
    assert find_collective(GATHER) == "all_gather_object"
    assert find_wait(stack(text="work.wait()"), False, "S", "") is None


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (stack(f"{TORCH}/serialization.py:save"), "checkpoint"),
        (stack(function="Trainer.write_ckpt"), "checkpoint"),
        *((stack(function=f), None) for f in ("load_checkpoint", "checkpoint_watcher", "and_save")),
        (stack(f"{TORCH}/utils/checkpoint.py:checkpoint"), None),
        (stack(f"{TORCH}/_inductor/async_compile.py:wait"), "compilation"),
        (stack(SELECT, LOADER), "data_loading"),
        (stack(f"{TORCH}/distributed/distributed_c10d.py:init_process_group"), "start_up"),
    ],
)
def test_lengthy_work(frames, expected):
    assert find_phase(frames) == expected
