"""Makes up what `gputop why` would see of the demo's processes. The usual rules then judge it."""

import asyncio

from gputop.model.evidence import (
    LOCAL_JOB_PREFIX,
    HostEvidence,
    Phase,
    RankEvidence,
    ThreadEvidence,
    Wait,
)
from gputop.model.snapshot import Process, Snapshot, job_key
from gputop.model.stacks import Frame
from gputop.service import protocol
from gputop.service.server.demo import jobs

_WATCH_S = 0.5


def _frame(file: str, line: int, function: str, text: str) -> Frame:
    return Frame(function, f"/home/ml/{file}", line, text=text)


_FETCH = _frame(
    "slowing.py", 23, "fetch_shard", "time.sleep(SLOW_S if os.path.exists(MARK) else USUAL_S)"
)
_NEXT_BATCH = _frame("slowing.py", 46, "step", "batch = next(batches)")
_BACKWARD = _frame("slowing.py", 52, "step", "loss.backward()")
_FORWARD = _frame("busy.py", 81, "llama_with_eager_attention", "loss = model(batch).loss")
_LOG = _frame("train.py", 64, "train", "log(step, loss.item())")
_DOWNLOAD = _frame("data.py", 88, "download_shard", "reply = requests.get(url)")
_LOOP = _frame("train.py", 57, "train", "for step, batch in enumerate(loader):")
_MAIN = _frame("train.py", 90, "main", "train(model, loader)")


def _make_thread(process: Process) -> ThreadEvidence:
    pid = process.pid
    if pid == jobs.WAITING_RANK.pid:
        return ThreadEvidence(pid=pid, frames=(_LOG, _MAIN), waits_on=Wait.GPU, is_running=True)
    if pid == jobs.STUCK_RANK.pid:
        return ThreadEvidence(
            pid=pid,
            frames=(_DOWNLOAD, _LOOP, _MAIN),
            waits_on=Wait.NETWORK,
            phase=Phase.DATA_LOADING,
            asleep_s=process.idle_s,
        )
    if pid == jobs.NOTEBOOK.pid:
        return ThreadEvidence(pid=pid, waits_on=Wait.REQUESTS, asleep_s=process.idle_s)
    if pid == jobs.SLOW.pid:
        frames = _FETCH, _NEXT_BATCH
        return ThreadEvidence(pid=pid, frames=frames, phase=Phase.DATA_LOADING, moved=True)
    frame = _BACKWARD if pid == jobs.CURED.pid else _FORWARD
    return ThreadEvidence(pid=pid, frames=(frame,), is_running=True, moved=True)


def _make_rank(process: Process) -> RankEvidence:
    return RankEvidence(
        pid=process.pid,
        user=process.user,
        command=process.command,
        job=process.rank_group or f"{LOCAL_JOB_PREFIX}{process.pid}",
        rank=process.rank,
        world_size=process.world_size,
        is_distributed=bool(process.world_size),
        has_context=True,
        is_training=process.pid != jobs.NOTEBOOK.pid,
        is_serving=process.pid == jobs.NOTEBOOK.pid,
        thread=_make_thread(process),
        cpu_pct=process.cpu_pct or 0,
    )


async def gather_evidence(query: protocol.GetDiagnosis, snapshot: Snapshot) -> HostEvidence:
    """Return the evidence on the jobs of the named pids, or on all."""
    await asyncio.sleep(_WATCH_S)
    processes = {process.pid: process for process in snapshot.processes}
    named = {job_key(processes[pid]) for pid in query.pids if pid in processes}
    chosen = (each for each in processes.values() if job_key(each) in named or not query.pids)
    return HostEvidence(
        duration_s=_WATCH_S,
        ranks=tuple(map(_make_rank, chosen)),
        unknown_pids=tuple(pid for pid in query.pids if pid not in processes),
    )
