"""Reads and sets the current GPU and stream of PyTorch, CuPy and JAX, without importing them."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gputop.api.timing import driver
from gputop.base.suppress import log_errors

logger = logging.getLogger(__name__)


def torch_if_initialized() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


def stream_handle(stream: Any) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise TypeError(
            f"stream is {stream!r}, and must be PyTorch's, CuPy's or a CUstream's number"
        )
    return handle


def current_stream() -> int:
    torch = torch_if_initialized()
    cupy = sys.modules.get("cupy")
    own = torch.cuda.current_stream().cuda_stream if torch else 0
    return int(own or (cupy.cuda.get_current_stream().ptr if cupy else 0))


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """Make this GPU current in each framework, so that new arrays and kernels go to it."""
    with ExitStack() as stack:
        stack.enter_context(driver.on_device(device))
        if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
            stack.enter_context(torch.cuda.device(device))
        if cupy := sys.modules.get("cupy"):
            stack.enter_context(cupy.cuda.Device(device))
        # Other packages import JAX too, and it takes most of the GPU's memory as it starts.
        bridge = sys.modules.get("jax._src.xla_bridge")
        if getattr(bridge, "backends_are_initialized", lambda: False)():
            jax = sys.modules["jax"]
            with log_errors(logger, "find the GPU in JAX", RuntimeError, IndexError):
                stack.enter_context(jax.default_device(jax.local_devices(backend="gpu")[device]))
        yield


@contextmanager
def on_stream(stream: int) -> Iterator[None]:
    with ExitStack() as stack:
        if torch := torch_if_initialized():
            stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(stream)))
        if cupy := sys.modules.get("cupy"):
            stack.enter_context(cupy.cuda.ExternalStream(stream))
        yield


def find_result_waiter(result: object) -> Callable[[object], object] | None:
    """Return what waits for a JAX result, since JAX launches late and on streams of its own."""
    jax = sys.modules.get("jax")
    if jax and any(isinstance(leaf, jax.Array) for leaf in jax.tree_util.tree_leaves(result)):
        wait: Callable[[object], object] = jax.block_until_ready
        return wait
    return None
