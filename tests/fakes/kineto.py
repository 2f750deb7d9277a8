"""A stand-in for PyTorch's Kineto client: it polls, and writes traces or fails to.

Its arguments are KEY=VALUE: `fault`, `interval` in seconds, `uid` to become, `name`, a
`library` to map, and `cuda` to launch kernels. It takes an order a line, and answers each with a
number.
"""

import ctypes
import json
import mmap
import os
import shutil
import socket
import struct
import sys
import threading
import time
import uuid

options = dict(argument.split("=") for argument in sys.argv[1:])
libc = ctypes.CDLL(None)
if uid := int(options.get("uid", 0)):
    os.setgroups([])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    libc.prctl(4, ctypes.c_ulong(options.get("fault") != "undumpable"))
libc.prctl(15, options.get("name", "python").encode())
folder = os.environ.get("KINETO_IPC_SOCKET_DIR")
prefix, end = (f"{folder}/", "") if folder else ("\0", "\0")
client = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
client.bind(f"{prefix}dynoconfigclient{uuid.uuid4()}{end}")
if folder:
    os.chmod(client.getsockname(), 0o666)
client.settimeout(0.09)
state = {"busy": False, "polls": 0, "answered": 0, "configs": 0, "first": 0}
fault = options.get("fault")
if "library" in options:
    library = mmap.mmap(os.open(options["library"], os.O_RDONLY), 0, prot=mmap.PROT_READ)


def events(config, start):
    event = {"ph": "X", "ts": start * 1e6 % 1e12, "dur": 50, "pid": os.getpid(), "tid": 1}
    on_gpu = {"pid": 0, "tid": 7, "args": {"device": 0, "stream": 7, "correlation": 9}}
    yield event | {"cat": "cpu_op", "name": "aten::mm", "args": {"config": config}}
    yield event | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "args": {"correlation": 9}}
    yield event | {"cat": "kernel", "name": "gemm"} | on_gpu


def trace(config):
    path = config.get("ACTIVITIES_LOG_FILE", "").replace(".json", f"_{os.getpid()}.json", 1)
    if not path or fault == "confined":
        path = f"/tmp/libkineto_activities_{os.getpid()}.json"
    start = int(config.get("PROFILE_START_TIME", 0)) / 1000
    if fault == "deaf":
        return
    if fault == "unwritable":
        shutil.rmtree(os.path.dirname(path))
        path = "/dev/null/trace"
    else:
        open(f"{path}.tmp", "w").close()
    if fault == "late" or (fault == "late-once" and state["configs"] == 1):
        return
    state["busy"] = True
    time.sleep(max(0, start - time.time()) + 0.3)
    if fault == "ends":
        os._exit(0)
    if fault == "dies-slowly":
        state["busy"] = False
        time.sleep(1.5)
        os._exit(0)
    if fault not in ("stalls", "cancels", "unwritable"):
        with open(f"{path}.tmp", "w") as file:
            empty = fault == "empty" or (fault == "empty-once" and state["configs"] == 1)
            listed = [] if empty else list(events(config, start or time.time()))
            json.dump({"deviceProperties": [{"id": 0}], "traceEvents": listed}, file)
        if fault != "full":
            os.rename(f"{path}.tmp", path)
    state["busy"] = fault == "stalls"


def poll():
    job, pids = int(os.environ.get("SLURM_JOB_ID", 0)), (os.getpid(), os.getppid())
    payload = struct.pack("=iiq2i", 1 if state["busy"] else 3, 2, job, *pids)
    state["polls"] += 1
    client.sendto(struct.pack("=Q32s", len(payload), b"req") + payload, f"{prefix}dynolog{end}")
    reply, source = client.recvfrom(1 << 16)
    if not os.fsdecode(source).startswith(prefix):
        os.abort()  # as Kineto does
    state["answered"] += 1
    if (text := reply[40:].decode()) and not state["busy"]:
        state["configs"] += 1
        state["first"] = state["first"] or state["answered"]
        state["memory"] = "PROFILE_MEMORY=" in text
        config = dict(line.split("=") for line in text.splitlines())
        threading.Thread(target=trace, args=[config], daemon=True).start()


def poll_for_ever():
    while fault != "silent":
        try:
            poll()
        except OSError:
            time.sleep(0.01)
        time.sleep(float(options.get("interval", 0.1)))


def launch_for_ever(driver, started):
    libc.prctl(15, b"cuda-EvtHandlr")
    started.set()
    while True:
        driver.fake_kernel(b"gemm", 100_000)
        time.sleep(0.005)


if "cuda" in options:
    ctypes.CDLL("libcupti.so.13")
    (driver := ctypes.CDLL("libcuda.so.1")).cuInit(0)
    started = threading.Event()
    threading.Thread(target=launch_for_ever, args=[driver, started], daemon=True).start()
    started.wait()
threading.Thread(target=poll_for_ever, daemon=True).start()
for order in map(str.strip, sys.stdin):
    answer = state.get(order, 1)
    if order in ("profile", "unprofile"):
        state["busy"] = order == "profile"
    elif order == "fork" and (answer := os.fork()) == 0:
        parent = os.getppid()
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(0)
    print(int(answer), flush=True)
