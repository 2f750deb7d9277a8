"""A busy machine made of the tests' stand-ins, on which any monitor can run."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tests.fakes.machine import Machine

_PROCESS_GIB = 9


@contextmanager
def busy_machine(built: Path, gpus: int, processes: int) -> Iterator[dict[str, str]]:
    """Gives the environment of a command that runs there. `built` holds the stand-ins."""
    with tempfile.TemporaryDirectory() as folder, closing(Machine(built, Path(folder))) as machine:
        machine.set("count", gpus)
        for gpu in range(gpus):
            own = range(gpu, processes, gpus)
            machine.set("used_gib", _PROCESS_GIB * len(own), gpu=gpu)
            for _ in own:
                job = machine.job(listed=False)
                machine.list_process(job.pid, gpu, _PROCESS_GIB << 30)
        environment = machine.environment | {"STAND_IN_LIVELY": "1"}
        # The tests hide these; here they are part of the cost.
        del environment["GPUTOP_SYSFS"], environment["GPUTOP_DCGM"]
        yield environment
