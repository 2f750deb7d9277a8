"""A stand-in CUDA job in any Python from 3.9. It runs a script, and evaluates each order in it.

The script has `kernel(name)`, `cuda` and `cupti`. With FAKE_OPERATORS, some of PyTorch's operators
launch a kernel of their name as they end. With FAKE_GRAPHS, `graphs` is PyTorch's CUDA library.
"""

import ctypes
import os
import sys


def load(name, mode=ctypes.RTLD_LOCAL):
    return ctypes.CDLL(os.path.join(os.environ["FAKE_LIBRARIES"], name), mode)


graphs = None
if os.environ.get("FAKE_GRAPHS"):  # ahead of the real runtime
    load("libcuda.so.1"), load("libcudart_fake.so", ctypes.RTLD_GLOBAL)
    graphs = load("libtorch_cuda_fake.so")
if os.environ.get("FAKE_OPERATORS"):
    import torch  # first, since a build for CUDA needs the whole of its own CUPTI

    torch.set_num_threads(1)
cuda, cupti = load("libcuda.so.1"), load("libcupti.so.13")
cuda.cuInit(0)
(question, ask), (answers, answer) = os.pipe(), os.pipe()
pipes, thread = (ctypes.c_int * 2)(question, answer), ctypes.c_ulong()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(pipes))  # the thread outlives the interpreter
libc = ctypes.CDLL(None)
libc.prctl(0x59616D61, ctypes.c_long(-1))  # PR_SET_PTRACER_ANY, for machines with Yama
libc.pthread_create(ctypes.byref(thread), None, load("libdriver_thread.so").driver_thread, pipes)


def kernel(name, ns=1000):
    cuda.fake_kernel(name.encode(), ns)


def check():
    return os.write(ask, b"?") and len(os.read(answers, 1))


names = {"__name__": "job", "kernel": kernel, "cuda": cuda, "cupti": cupti, "graphs": graphs}
if os.environ.get("FAKE_OPERATORS"):
    load("liboperator_kernels.so").launch_from_operators()
with open(sys.argv[1], encoding="utf-8") as script:
    exec(compile(script.read(), sys.argv[1], "exec"), names)
for order in sys.stdin:
    print(int((check() if order == "check\n" else eval(order, names)) or 0), flush=True)
