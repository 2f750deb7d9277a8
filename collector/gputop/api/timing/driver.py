"""Binds the CUDA driver's calls that timing needs, whichever framework launches the kernels."""

import ctypes
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any

from gputop.base.text import safe_text
from gputop.errors.failure import GputopError

logger = logging.getLogger(__name__)

_ATTRIBUTE_L2_CACHE_SIZE = 38
STREAM_NON_BLOCKING = 1
CAPTURE_MODE_THREAD_LOCAL = 1

_OUT_INT = POINTER(c_int)
_OUT_HANDLE = POINTER(c_void_p)
_ARGTYPES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (_OUT_INT,),
    "cuDeviceGetAttribute": (_OUT_INT, c_int, c_int),
    "cuDevicePrimaryCtxGetState": (c_int, POINTER(c_uint), _OUT_INT),
    "cuDevicePrimaryCtxRetain": (_OUT_HANDLE, c_int),
    "cuCtxGetDevice": (_OUT_INT,),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (_OUT_HANDLE,),
    "cuCtxSynchronize": (),
    "cuEventCreate": (_OUT_HANDLE, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
    "cuEventDestroy_v2": (c_void_p,),
    "cuMemAlloc_v2": (_OUT_HANDLE, c_size_t),
    "cuMemsetD8Async": (c_void_p, ctypes.c_ubyte, c_size_t, c_void_p),
    "cuMemFree_v2": (c_void_p,),
    "cuStreamCreate": (_OUT_HANDLE, c_uint),
    "cuStreamBeginCapture_v2": (c_void_p, c_int),
    "cuStreamGetCaptureInfo_v2": (c_void_p, _OUT_INT, c_void_p, _OUT_HANDLE, c_void_p, c_void_p),
    "cuStreamEndCapture": (c_void_p, _OUT_HANDLE),
    "cuGraphGetNodes": (c_void_p, c_void_p, POINTER(c_size_t)),
    "cuGraphInstantiateWithFlags": (_OUT_HANDLE, c_void_p, ctypes.c_ulonglong),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuGraphExecDestroy": (c_void_p,),
    "cuGraphDestroy": (c_void_p,),
}


@cache
def _libcuda() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
        for name, arguments in _ARGTYPES.items():
            getattr(library, name).argtypes = arguments
    except (OSError, AttributeError) as error:
        raise GputopError("no_cuda", cause=error) from None
    if status := library.cuInit(0):
        raise GputopError("no_cuda", cause=f"cuInit gave {_error_name(library, status)}")
    return library


def _error_name(library: ctypes.CDLL, status: int) -> str:
    name = c_char_p()
    library.cuGetErrorName(status, byref(name))
    return safe_text(name.value or f"error {status}")


def call(name: str, *arguments: object) -> None:
    if status := getattr(_libcuda(), name)(*arguments):
        raise GputopError("cuda_error", call=name, error=_error_name(_libcuda(), status))


def release(name: str, *arguments: object) -> None:
    """Make a call that cleans up. Its failure is only logged, as it could hide an earlier error."""
    if status := getattr(_libcuda(), name)(*arguments):
        logger.debug("%s failed with status %d", name, status)


def create_handle(name: str, *arguments: object) -> int:
    """Make a call whose first argument receives a handle, and return that."""
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle.value or 0


def _query_int(name: str, *arguments: object) -> int:
    number = c_int()
    call(name, byref(number), *arguments)
    return number.value


def device_count() -> int:
    return _query_int("cuDeviceGetCount")


def l2_bytes(device: int) -> int:
    return _query_int("cuDeviceGetAttribute", _ATTRIBUTE_L2_CACHE_SIZE, device)


def current_device() -> int | None:
    number = c_int()
    return None if _libcuda().cuCtxGetDevice(byref(number)) else number.value


def devices_in_use() -> list[int]:
    def in_use(device: int) -> bool:
        flags, active = c_uint(), c_int()
        call("cuDevicePrimaryCtxGetState", device, byref(flags), byref(active))
        return bool(active.value)

    return list(filter(in_use, range(device_count())))


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """Keep the thread's context if it is on this GPU, or else enter the GPU's primary one."""
    if current_device() == device:
        yield
        return
    context = create_handle("cuDevicePrimaryCtxRetain", device)
    call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        release("cuCtxPopCurrent_v2", byref(c_void_p()))


def synchronize() -> None:
    call("cuCtxSynchronize")


def synchronize_all() -> None:
    for device in {*devices_in_use(), current_device()}:
        if device is not None:
            with on_device(device):
                synchronize()


def elapsed_us(start: int, end: int) -> float:
    milliseconds = c_float()
    call("cuEventElapsedTime", byref(milliseconds), start, end)
    return milliseconds.value * 1000


def captured_node_count(stream: int) -> int:
    """Count the nodes of the graph that this stream is capturing."""
    graph, count = c_void_p(), c_size_t()
    call("cuStreamGetCaptureInfo_v2", stream, byref(c_int()), None, byref(graph), None, None)
    call("cuGraphGetNodes", graph, None, byref(count))
    return count.value


def end_capture(stream: int) -> int:
    """End a capture, and return the graph, or 0 if the capture was spoiled."""
    graph = c_void_p()
    release("cuStreamEndCapture", stream, byref(graph))
    return graph.value or 0
