"""Tells the user's frames from those of libraries, and finds a stack's line and module."""

import os
import re
import sys
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

from msgspec.structs import replace

from gputop.model.stacks import Frame, Stack

NO_STACK_LABEL = "(no stack)"
NO_OPERATOR_LABEL = "(in no operator)"
# Stands innermost in a sample that was taken while Python collected garbage.
GARBAGE_COLLECTOR = Frame("garbage collection", "<gc>", None)


class FrameKind(IntEnum):
    """Whose code a frame is in, from the most telling down."""

    USER = 0
    LIBRARY = 1  # such as a model of Transformers
    PLUMBING = 2  # the framework, the standard library and CUDA
    GENERATED = 3


_GENERATED_RE = re.compile(
    r"^<(?!stdin|string|ipython|python-input|console)"
    r"|torchinductor_|torch_compile_cache|/[a-z0-9]{2}/c[a-z0-9]{51}\.py$"
)
_PACKAGES_RE = re.compile(r".*/(?:site|dist)-packages/(.*)")
_FRAMEWORK_RE = re.compile(
    r"(torch|torchgen|functorch|triton|jax|jaxlib|cupy|cupyx|numba|numpy|cuda|tqdm|wrapt)/"
    r"|typing_extensions\.py|accelerate/(hooks|utils/)|diffusers/utils/"
    r"|(aiter/jit/utils/)?torch_guard\.py"
    r"|transformers/(utils/|modeling_layers\.py|integrations/(accelerate|hub_kernels))"
)
# PyTorch built in place, or installed for development.
_TORCH_SOURCE_RE = re.compile(r"/torch/(nn|autograd|optim|utils|cuda|amp|distributed|_\w+)[/.]")
_STANDARD_LIBRARY_RE = re.compile(r"/lib(64)?/python3\.\d+t?/")
_LAUNCHER_RE = re.compile(r"/bin/[^/.]+$")  # the script that pip writes for a command
_NATIVE_PLUMBING_RE = re.compile(
    r"^/usr/(local/)?include/|^(/usr)?/lib\w*/|/include/c\+\+/|/tmpxft_|\.cudafe1\."
    r"|/(cuda(-[\d.]+)?|targets/[^/]+)/(bin/\.\./)?(include|lib\w*)/|/bin/python[\d.]*$"
    r"|/lib(c|pthread|stdc\+\+|gomp|nccl|nv\w+|torch\w*|c10\w*"
    r"|cu(dart|blas|dnn|fft|rand|solver|sparse|tensor)\w*)[-.][^/]*$"
)
_CUDA_FUNCTION_RE = re.compile(
    r"cuda(Launch|Mem|Graph|Stream|Device|Event)|__cuda|libcudart_static|__libc_start|_start$"
)
# torch.profiler drops the folder that a file was imported from, and with it what shows a library.
_WELL_KNOWN_RE = re.compile(
    r"(transformers|diffusers|accelerate|peft|trl|timm|torch[a-z_]+|vllm|sglang|deepspeed|ray"
    r"|lightning\w*|pytorch_lightning|flash_attn|flashinfer|xformers|einops|apex|aiter|datasets"
    r"|transformer_engine|bitsandbytes|liger_kernel|hydra|absl|click|IPython|ipykernel\w*"
    r"|PIL|cv2|pandas|scipy|sklearn|safetensors|tokenizers|huggingface_hub|wandb)/"
)
_COMMON_NAMES = {"__init__.py", "__main__.py", "utils.py", "base.py", "common.py", "core.py"}
_COMPILED_CALL_FILE = "torch/_dynamo/eval_frame.py"


@lru_cache(maxsize=4096)
def _classify_file(path: str) -> FrameKind:
    if _GENERATED_RE.search(path):
        return FrameKind.GENERATED
    if installed := _PACKAGES_RE.match(path):
        return FrameKind.PLUMBING if _FRAMEWORK_RE.match(installed[1]) else FrameKind.LIBRARY
    if not path.endswith((".py", ">")):
        is_plumbing = not path or _NATIVE_PLUMBING_RE.search(path)
        return FrameKind.PLUMBING if is_plumbing else FrameKind.USER
    if _STANDARD_LIBRARY_RE.search(path) or _TORCH_SOURCE_RE.search(path):
        return FrameKind.PLUMBING
    top = path.partition("/")[0].removesuffix(".py")
    if _FRAMEWORK_RE.match(path) or top in sys.stdlib_module_names:
        return FrameKind.PLUMBING
    return FrameKind.LIBRARY if _WELL_KNOWN_RE.match(path) else FrameKind.USER


def classify_frame(frame: Frame) -> FrameKind:
    if frame.module or _CUDA_FUNCTION_RE.match(frame.function):
        return FrameKind.PLUMBING
    if frame.function == "<module>" and _LAUNCHER_RE.search(frame.file):
        return FrameKind.PLUMBING
    return _classify_file(frame.file)


def classify_stack(stack: Stack) -> list[FrameKind]:
    """Return each frame's kind, which for two sorts of frame depends on the others."""
    kinds = list(map(classify_frame, stack))
    for depth, frame in enumerate(stack):
        # This file is the user's only as the program of `python -c`, which multiprocessing uses.
        if frame.file == "<string>" and (
            stack[-1].file != frame.file or "multiprocessing/" in stack[max(depth - 1, 0)].file
        ):
            kinds[depth] = FrameKind.GENERATED
    # A function that torch.compile has rewritten stands at its first line while its graph runs.
    calls = [n for n, frame in enumerate(stack) if frame.file.endswith(_COMPILED_CALL_FILE)]
    if calls and FrameKind.GENERATED in kinds[: calls[-1]] and FrameKind.USER in kinds[calls[-1] :]:
        kinds[: calls[-1]] = [max(kind, FrameKind.LIBRARY) for kind in kinds[: calls[-1]]]
    return kinds


@lru_cache(maxsize=4096)
def find_line(stack: Stack) -> tuple[Frame, Frame | None]:
    """Return the user's line of a stack that is not empty, and a library's line under it.

    With no frame of the user's, the library's line takes its place.
    """
    kinds = classify_stack(stack)
    best = kinds.index(min(kinds))
    if FrameKind.LIBRARY in kinds[:best]:
        return stack[best], stack[kinds.index(FrameKind.LIBRARY)]
    return stack[best], None


def find_module(stack: Stack) -> tuple[str | None, str | None]:
    """Return the innermost module that has code of its own, and PyTorch's own layer inside it.

    So a Linear in a LlamaMLP gives both. A layer that no such module calls is a module itself.
    """
    layer, has_own_code = None, False
    for frame in stack:
        if frame.module and has_own_code:
            return frame.module, layer
        layer = layer or frame.module
        has_own_code |= classify_frame(frame) <= FrameKind.LIBRARY
    return layer, None


def is_in_optimizer(stack: Stack) -> bool:
    """Return whether a stack is in an optimizer's own work, and not in a closure that it calls."""
    for frame in stack:
        if "torch/optim/" in frame.file:
            return True
        if frame.module or "closure" in frame.function.lower():
            break
    return False


def qualify_forward_methods(stack: Sequence[Frame]) -> Stack:
    """Name each `forward` after its module, as Python does by itself from 3.11."""
    frames, module = [], None
    for frame in reversed(stack):
        module = frame.module or module
        is_bare = module and frame.function == "forward"
        frames.append(replace(frame, function=f"{module}.forward") if is_bare else frame)
    return tuple(reversed(frames))


def short_file(path: str) -> str:
    """Return a file's name, with its folder's if the name alone says little."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.basename(folder), name) if name in _COMMON_NAMES else name


def format_place(file: str, line: int | None, function: str) -> str:
    """Return "train.py:41 in main"."""
    return f"{short_file(file)}{f':{line}' if line else ''} in {function}"
