"""Tells a server from a job that sets its own pace. A server does less when it is asked less."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from gputop.linux import procfs
from gputop.model.snapshot import Process

_SERVER_NAME = re.compile(
    r"(vllm|sglang|tritonserver|trtllm-serve|ollama|llama-server|text-generation|lmdeploy"
    r"|torchserve|uvicorn|gunicorn|serve|server)([.:-].*)?",
    re.IGNORECASE,
)
_PROGRAM_WORDS = 3  # as in: python -m vllm.entrypoints


def _is_named_as_server(process: Process) -> bool:
    words = (process.command or "").split(None, _PROGRAM_WORDS)[:_PROGRAM_WORDS]
    return any(_SERVER_NAME.fullmatch(PurePosixPath(word).name) for word in words)


def _is_training(process: Process) -> bool:
    names = procfs.read_thread_names(process.pid) if process.start_ticks is not None else []
    return bool(process.step_ms) or any(name.startswith(b"pt_autograd_") for name in names)


def _listens(process: Process) -> bool:
    """Return whether it has a TCP port open. Every rank of a distributed job has."""
    if process.start_ticks is None or process.rank_group:
        return False
    listeners = {listener.link for listener in procfs.list_tcp_listeners(process.pid)}
    return bool(listeners and listeners & procfs.read_descriptor_links(process.pid))


def is_server(processes: Sequence[Process], ancestors: Sequence[Process]) -> bool:
    """Return whether a job serves requests, by its name, its parent's or its ports. It blocks."""
    if any(map(_is_training, processes)):
        return False
    parent_pids = {process.parent_pid for process in processes}
    parents = [each for each in ancestors if each.pid in parent_pids]
    return any(map(_is_named_as_server, (*processes, *parents))) or any(map(_listens, processes))
