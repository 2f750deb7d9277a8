"""Made-up hosts of eight GPUs: `python -m tests.fakes.fleet PORT` is a new one for each caller.

A caller sends its host's name on a line, and then speaks the protocol.
"""

import asyncio
import itertools
import re
import sys
import time
from contextlib import suppress
from functools import cache

import numpy as np
from msgspec.structs import replace

from gputop.model.capture import Chunk
from gputop.model.gpu import Gpu
from gputop.model.trace import COLUMNS
from gputop.service import protocol
from gputop.sources.health.alerts import find_alerts
from tests.fakes.evidence import host_of_hung_job
from tests.fakes.host import snapshot_at

HUNG_JOB_HOSTS, HUNG_RANK = 64, 77  # of the job that hosts 1 to 64 tell of when asked why
_LOOK_S = 1.3
_PERIOD = 40  # between two of the made-up host's checkpoints
_JOBS = (
    ("ana", "81234", "python train.py --config configs/70b.yaml --resume"),
    ("ben", "81240", "python finetune.py --model base-8b --lora"),
    ("chi", "81266", "python -m sweep.worker --queue vision"),
)
_FAULTS = {
    5: (3, {"throttle_reasons": ("thermal slowdown",), "temperature_c": 88, "sm_clock_mhz": 1410}),
    11: (6, {"ecc_uncorrected": 2}),
    14: (1, {"utilization_pct": 41, "sm_active_pct": 35.2, "power_w": 305.0}),
}
# So that a sample is as large as a real one.
_FILLED = {
    key: 0
    for key, kind in Gpu.__annotations__.items()
    if kind in (int | None, float | None) and key != "performance_state"
}


@cache
def _healthy(second):
    one = snapshot_at(4 + second, 1, 1)
    gpu = one.gpus[0]
    gpu = replace(gpu, **{key: 0 for key in _FILLED if getattr(gpu, key) is None})
    return one, [replace(gpu, index=n, uuid=f"{gpu.uuid[:-1]}{n}") for n in range(8)]


def sample_of(number, second):
    one, gpus = _healthy((second + number) % _PERIOD)
    gpus, (user, job, command) = list(gpus), _JOBS[number // 16 % len(_JOBS)]
    if number in _FAULTS:
        index, metrics = _FAULTS[number]
        gpu = replace(gpus[index], **metrics)
        gpus[index] = replace(gpu, alerts=tuple(find_alerts(gpu)))
    process = replace(one.processes[0], user=user, slurm_job=job, command=command)
    processes = tuple(replace(process, pid=process.pid + n, gpu=n) for n in range(8))
    return replace(one, time=time.time(), gpus=tuple(gpus), processes=processes)


def chunk(names=("gemm",), cut=0, **values):
    columns = {
        key: np.full(width, values.get(key, 0), form).tobytes()
        for key, (form, width) in COLUMNS.items()
    }
    return Chunk(list(names), columns | {"end": columns["end"][cut:]})


async def _feed(writer, number, interval_s):
    began = time.monotonic()
    for second in itertools.count():
        writer.write(protocol.encode_frame(protocol.SnapshotUpdate(sample_of(number, second))))
        await asyncio.sleep(began + (second + 1) * interval_s - time.monotonic())


async def _serve(reader, writer):
    number = int(re.sub(rb"\D", b"", await reader.readline()))
    writer.write(protocol.STDIO_MAGIC + protocol.encode_frame(protocol.make_hello()))
    with suppress(EOFError, OSError):
        request = await protocol.read_request(reader)
        feeding = asyncio.create_task(_feed(writer, number, request.interval_s))
        try:
            while query := await protocol.read_request(reader):
                if isinstance(query, protocol.GetDiagnosis):
                    await asyncio.sleep(_LOOK_S)
                    evidence = host_of_hung_job(number - 1, HUNG_JOB_HOSTS, HUNG_RANK)
                    answer = protocol.Answer(query.id, evidence=evidence)
                    writer.write(protocol.encode_frame(answer))
        finally:
            feeding.cancel()
    writer.close()


async def _main(port):
    server = await asyncio.start_server(_serve, "127.0.0.1", port, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


def relay(path, port, name):
    """Write a program that joins its standard streams to the host that the shell word names."""
    path.write_text(
        f"#!/bin/bash\nexec 3<>/dev/tcp/127.0.0.1/{port}\necho {name} >&3\n"
        "cat <&3 &\ncat >&3\nkill $!\n"
    )
    path.chmod(0o755)
    return path


if __name__ == "__main__":
    asyncio.run(_main(int(sys.argv[1])))
