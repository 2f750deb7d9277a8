"""The wait for a 500 ms trace through PyTorch, on a real GPU. Run by tests/gpu/check.sh.

The peer is the same job under dynolog's defaults: a poll every 5 s and the request that
`dyno gputrace` sends. Its clock stops when the file exists; ours when the command has also read,
analysed and saved it.
"""

import json
import os
import socket
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from tests.gpu.commands import result, start
from tests.gpu.rig import Job, gpu_and_driver, paused_jobs

REPEATS, PEER_REPEATS = 5, 2
_CONFIG = "ACTIVITIES_LOG_FILE={}\nPROFILE_START_TIME=0\nACTIVITIES_DURATION_MSECS=500"


def step_s(job: Job) -> float:
    job.order("time")
    time.sleep(1)
    return float(job.order("time").split()[0])


def own_wait(job: Job, turn: int) -> tuple[float, int]:
    time.sleep(turn * 0.23)  # so that the requests fall all over the poll's second
    began = time.monotonic()
    capture = result(start(job, "500ms"))
    assert "report" in capture, f"{capture} in turn {turn}; exit status {job.process.poll()}"
    return time.monotonic() - began, capture["report"]["kernel_count"]


def peer_wait(job: Job, port: int, file: Path) -> float:
    request = {"fn": "setKinetOnDemandRequest", "config": _CONFIG.format(file), "pids": [job.pid]}
    body, began = json.dumps(request).encode(), time.monotonic()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(struct.pack("=i", len(body)) + body)
        assert json.loads(connection.recv(1 << 16)[4:])["processesMatched"]
    while not file.exists():
        assert time.monotonic() < began + 30
        time.sleep(0.01)
    return time.monotonic() - began


def measure(name: str, ours: Job, theirs: Job, port: int, folder: Path) -> str:
    ours.order("resume")
    before = step_s(ours)
    waits, kernels = zip(*(own_wait(ours, turn) for turn in range(REPEATS)), strict=True)
    after = step_s(ours)
    ours.finish()
    theirs.order("resume")
    peer = [peer_wait(theirs, port, folder / f"{name}-{turn}") for turn in range(PEER_REPEATS)]
    theirs.finish()
    cells = [name, f"{statistics.median(kernels):,.0f}", *(f"{wait:.2f}" for wait in sorted(waits))]
    ratio = statistics.median(waits) / statistics.median(peer)
    peers = ", ".join(f"{wait:.1f}" for wait in peer)
    return f"| {' | '.join(cells)} | {peers} | {ratio:.2f} | {after / before:.2f} |"


def main() -> None:
    print(gpu_and_driver())
    print(f"| job | kernels | {REPEATS} waits, s | peer, s | ratio | step after / before |")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = f"{folder}/data"
        cluster = ["env", f"KINETO_IPC_SOCKET_DIR={folder}", "KINETO_USE_DAEMON=1"]
        serve = ["gputop", "serve", "--socket", f"{folder}/socket", "--dyno-port", str(port)]
        with (
            subprocess.Popen([*cluster, *serve]) as server,
            paused_jobs("train", "eager", prefix=["gputop", "run", "--kineto", "--"]) as ours,
            paused_jobs(*ours, prefix=cluster) as theirs,
        ):
            try:
                for name in ours:
                    print(measure(name, ours[name], theirs[name], port, Path(folder)), flush=True)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
