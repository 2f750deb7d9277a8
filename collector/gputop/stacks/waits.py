"""Tells what a thread waits on, from its Python stack and from where it sleeps in the kernel."""

import re
from collections.abc import Mapping

from gputop.model.evidence import Phase, Wait
from gputop.model.report import Cause
from gputop.model.stacks import Stack
from gputop.stacks.activities import combine_causes, describe_frame, frame_cause
from gputop.stacks.frames import FrameKind, classify_frame, classify_stack

# Frames are matched as "file:function". From Python 3.11 a method has its class in front.
_DEBUGGER_FRAME = re.compile(r"/(pdb|pudb/debugger)\.py:.*interaction$|pydevd.*do_wait_suspend$")
_COLLECTIVE_FRAME = re.compile(
    r"torch/distributed/(distributed_c10d|c10d_logger|_functional_collectives|rendezvous|utils)\.py"
    r"|torch/nn/parallel/distributed\.py|deepspeed/comm/|horovod/\w+/mpi_ops|/mpi4py/"
    r"|jax/experimental/multihost_utils|jax/_src/distributed\.py|device_communicators/pynccl"
)
_COLLECTIVE_CALL = re.compile(
    r"\.((?i:barrier|all_?reduce|all_?gather|all_?to_?all|reduce_scatter|bcast)\w*|wait)\("
)
_LOADER_FRAME = re.compile(r"torch/utils/data/dataloader\.py:.*_get_data$")
# All of a queue's readers but one wait for its lock.
_QUEUE_READER_FRAME = re.compile(r"/multiprocessing/queues\.py:.*get$")
_COMMUNICATE_FRAME = re.compile(r"/subprocess\.py:.*communicate$")
_JOIN_FRAME = re.compile(r"/threading\.py:(Thread\.)?(join|_shutdown)$")
_SERVER_FRAME = re.compile(
    r"[:.](serve_forever|wait_for_termination|run_forever)$|/(socket|connection)\.py:.*accept$"
    r"|/zmq/sugar/poll\.py|shm_broadcast\.py|/code\.py:.*interact$|/_pyrepl/|/prompt_toolkit/"
)
_INNERMOST_FRAMES = {
    Wait.BACKWARD: r"torch/autograd/\w+\.py:(_engine_run_)?(backward|grad)$",
    Wait.GPU: r"(torch/(cuda|accelerator)|cupy/cuda)/\w+\.py:.*synchronize$|block_until_ready$",
    Wait.LOCK: r"/(threading|synchronize|logging/__init__)\.py:.*(acquire\w*|__enter__)$"
    r"|/filelock/|/file_baton\.py",
    Wait.NETWORK: r"/(socket|ssl|http/client)\.py:|/(urllib3|httpcore|grpc|zmq)/",
    Wait.CHILD: r"/(subprocess|popen_fork)\.py:",
    Wait.QUEUE: r"/(threading|queue|selectors)\.py:|/(multiprocessing|concurrent)/",
}
# A function written in C has no frame, so its caller's text must tell.
_INNERMOST_CALLS = {
    Wait.SLEEP: r"\bsleep\(",
    Wait.GPU: r"\.(item|cpu|tolist|synchronize|block_until_ready)\(",
    Wait.REQUESTS: r"\binput\(|\bstdin\b",
    Wait.LOCK: r"\.acquire\(|\b(flock|lockf)\(|^with [\w.\[\], ]+:",
    Wait.NETWORK: r"\.(recv\w*|connect|sendall)\(",
}
_KERNEL_FUNCTIONS = {
    Wait.NETWORK_FILE_SYSTEM: r"^_*(rpc_|nfs|ptlrpc|osc_|ceph_|fuse_|request_wait_answer|cxiWait)",
    Wait.DRIVER: r"^_*(os_acquire|nv|uvm_|rm_|amdgpu|kfd_)",
    Wait.SLEEP: r"nanosleep",
    Wait.LOCK: r"^(locks_|flock_|fcntl_setlk)",
    Wait.REQUESTS: r"^(inet_csk_accept|ep_poll|do_epoll_wait|n_tty_read)",
    Wait.NETWORK: r"^(sk_|tcp_|inet_)",
    Wait.PIPE: r"pipe_|wait_for_partner",
    Wait.CHILD: r"^(do_wait|kernel_wait)",
}
_START_UP_CALL = re.compile(r"init_process_group|new_group|rendezvous|^initialize$")
_SAVING_FUNCTION = re.compile(r"(?i)(^|\.)_?(save\w*|((write|dump|store)_?)?(checkpoint|ckpt))$")
ASYNC_WAIT_CALL = "work.wait"
_PHASES = {
    Cause.CHECKPOINT: Phase.CHECKPOINT,
    Cause.COMPILATION: Phase.COMPILATION,
    Cause.DATA_LOADING: Phase.DATA_LOADING,
}


def _look_up(table: Mapping[Wait, str], text: str) -> Wait | None:
    return next((wait for wait, pattern in table.items() if re.search(pattern, text)), None)


def _has_frame(stack: Stack, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(describe_frame(frame)) for frame in stack)


def find_collective(stack: Stack) -> str | None:
    """Return the name of the collective that a stack of a distributed job ends in, if any."""
    called = None
    for frame in stack:
        if not _COLLECTIVE_FRAME.search(frame.file):
            break
        name = frame.function.rpartition(".")[2]
        called = called if called and (name == "wrapper" or name.startswith("_")) else name
    if called or not stack or classify_frame(stack[0]) > FrameKind.LIBRARY:
        return called
    found = _COLLECTIVE_CALL.search(stack[0].text or "")
    return (ASYNC_WAIT_CALL if found[1] == "wait" else found[1]) if found else None


def find_stack_wait(stack: Stack, is_distributed: bool) -> Wait | None:
    """Return what a thread with this stack waits on, if it waits at all."""
    if not stack:
        return None
    if _has_frame(stack, _DEBUGGER_FRAME):
        return Wait.DEBUGGER
    if is_distributed and find_collective(stack):
        return Wait.COLLECTIVE
    wait = _look_up(_INNERMOST_FRAMES, describe_frame(stack[0]))
    if wait is Wait.LOCK and _has_frame(stack[1:2], _QUEUE_READER_FRAME):
        wait = Wait.QUEUE
    if wait is Wait.QUEUE and _has_frame(stack, _LOADER_FRAME):
        return Wait.LOADER
    if wait is Wait.QUEUE and _has_frame(stack[:3], _COMMUNICATE_FRAME):
        return Wait.CHILD
    # A server that runs its user's code has a request in hand.
    kinds = classify_stack(stack)
    below_user = stack[: kinds.index(FrameKind.USER)] if FrameKind.USER in kinds else stack
    if _has_frame(below_user, _SERVER_FRAME):
        return Wait.REQUESTS
    return wait or _look_up(_INNERMOST_CALLS, stack[0].text or "")


def find_wait(stack: Stack, is_distributed: bool, state: str, kernel_function: str) -> Wait | None:
    """Return what a thread waits on. `state` is the kernel's letter, if it held throughout."""
    if state in ("T", "t"):
        return Wait.STOPPED if state == "T" else Wait.DEBUGGER
    in_kernel = _look_up(_KERNEL_FUNCTIONS, kernel_function)
    if in_kernel in (Wait.NETWORK_FILE_SYSTEM, Wait.DRIVER):
        return in_kernel
    if state == "D":
        return Wait.DISK
    wait = find_stack_wait(stack, is_distributed)
    if state == "R":  # these are the waits that may spin
        return wait if wait in (Wait.COLLECTIVE, Wait.BACKWARD, Wait.GPU) else None
    return wait or in_kernel


def find_phase(stack: Stack) -> Phase | None:
    """Return the lengthy work that a stack is in."""
    if _START_UP_CALL.search(find_collective(stack) or ""):
        return Phase.START_UP
    if (cause := combine_causes(map(frame_cause, stack))) in _PHASES:
        return _PHASES[cause]
    own = (frame for frame in stack if classify_frame(frame) is FrameKind.USER)
    return Phase.CHECKPOINT if any(_SAVING_FUNCTION.search(f.function) for f in own) else None


def is_joining(stack: Stack) -> bool:
    """Return whether a stack waits for another thread to end."""
    return _has_frame(stack[:3], _JOIN_FRAME)


def select_own_frames(stack: Stack) -> Stack:
    """Return the user's frames, or failing those a library's, or failing those all."""
    kinds = classify_stack(stack)
    best = min(kinds, default=None)
    return tuple(frame for frame, kind in zip(stack, kinds, strict=True) if kind is best)
