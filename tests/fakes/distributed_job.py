"""A real job for torchrun, on the CPU with Gloo, in which a test plants one fault after another.

    torchrun ... distributed_job.py FOLDER

FOLDER/order names a fault and a rank. That rank writes FOLDER/began, and goes on at SIGUSR1.
"""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import torch
import torch.distributed as dist

FOLDER = Path(sys.argv[1])
RANK = int(os.environ["RANK"])
FIRST, SECOND = threading.Lock(), threading.Lock()


class Released(Exception):
    pass


def release(_, frame):
    if any(each.f_code is begin.__code__ for each, _ in traceback.walk_stack(frame)):
        raise Released


def fetch_shard():
    time.sleep(600)  # sleeps


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return fetch_shard()


class SlowShards(torch.utils.data.Dataset):
    def __len__(self):
        return 9999

    def __getitem__(self, index):
        time.sleep(0.5)
        return index


def load_in_worker(dataset=Shards):
    batches = iter(torch.utils.data.DataLoader(dataset(), num_workers=1))
    try:
        list(batches)
    finally:
        batches._shutdown_workers()


def read_prefetched():
    queue = multiprocessing.Queue()
    multiprocessing.Process(target=lambda: os.kill(os.getpid(), signal.SIGKILL)).start()
    queue.get()  # loses its worker


def flush_metrics(holding):
    with SECOND:
        holding.set()
        with FIRST:  # is the other half
            pass


def log_step():
    with FIRST:
        threading.Thread(target=flush_metrics, args=(holding := threading.Event(),)).start()
        holding.wait()
        with SECOND:  # deadlocks
            pass


def inspect():
    import pdb

    reader, _writer = os.pipe()
    with open(reader) as keys, open(os.devnull, "w") as screen:
        pdb.Pdb(stdin=keys, stdout=screen, nosigint=True, readrc=False).set_trace()
        return keys  # prompts


class SlowDisk:
    def write(self, content):
        time.sleep(600)

    def flush(self):
        pass


def keep_state():
    while True:
        torch.save({"weights": torch.zeros(1 << 18)}, FOLDER / "state.pt")


def keep_state_slowly():
    torch.save({}, SlowDisk(), _use_new_zipfile_serialization=False)


def build_kernels():
    def backend(graph, _inputs):
        while True:
            sum(range(100_000))
            time.sleep(0.01)

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))


def evaluate():
    while True:
        torch.ones(256, 256).mm(torch.ones(256, 256))
        time.sleep(0.002)


def await_request():
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("")
        server.listen()
        server.accept()  # serves


FAULTS = {
    "sleeps": fetch_shard,
    "sleeps in a worker": load_in_worker,
    "loses its worker": read_prefetched,
    "deadlocks": log_step,
    "prompts": inspect,
    "saves": keep_state,
    "saves slowly": keep_state_slowly,
    "compiles": build_kernels,
    "evaluates": evaluate,
    "validates": lambda: load_in_worker(SlowShards),
    "serves": await_request,
}


def read_order():
    order = [(FOLDER / "order").read_text() if RANK == 0 else None]
    dist.broadcast_object_list(order)
    return order[0]


def begin(fault):
    (FOLDER / "began").write_text(fault)
    FAULTS[fault]()


def run_fault(fault):
    with suppress(Exception):  # Released, in whatever a library wraps it
        begin(fault)


def train():
    done = None
    while True:
        order = read_order()
        fault, _, rank = order.partition(":")
        is_mine = rank == str(RANK)
        time.sleep(0.2 if is_mine and fault == "lags" else 0.02)
        if is_mine and fault in FAULTS and order != done:
            run_fault(fault)
        done = order
        if fault == "serves":
            dist.broadcast(torch.ones(1), int(rank))
        if is_mine and fault == "skips":
            (FOLDER / "began").write_text(fault)
        else:
            dist.all_reduce(torch.ones(8))  # reduces
        dist.barrier()  # skips
        if RANK == 0:
            (FOLDER / "next").write_text(order)
            (FOLDER / "next").replace(FOLDER / "stepped")


def main():
    signal.signal(signal.SIGUSR1, release)
    dist.init_process_group("gloo")
    # As a loader's worker would, this keeps the rank's sockets open if the rank is killed.
    launcher = os.getppid()
    if not os.fork():
        while os.path.exists(f"/proc/{launcher}/exe"):
            time.sleep(1)
        os._exit(0)
    (FOLDER / f"pid{RANK}").write_text(str(os.getpid()))
    train()


main()
