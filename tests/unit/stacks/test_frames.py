import pytest

from gputop.model.stacks import Frame
from gputop.stacks.frames import FrameKind, classify_frame, find_line, find_module, format_place

PACKAGES = "/venv/lib/python3.12/site-packages/"
FILES_BY_KIND = {
    FrameKind.USER: ["/home/ml/train.py", "models/net.py", "<stdin>", "/src/main.cu"],
    FrameKind.LIBRARY: [f"{PACKAGES}anything/a.py", "transformers/models/a.py", "PIL/Image.py"],
    FrameKind.PLUMBING: [
        f"{PACKAGES}torch/nn/functional.py",
        f"{PACKAGES}aiter/jit/utils/torch_guard.py",
        "/src/pytorch/torch/_ops.py",
        "/usr/lib/python3.12/threading.py",
        "/usr/lib/x86_64-linux-gnu/libc.so.6",
        "multiprocessing/process.py",
        "torch/cuda/graphs.py",
        "torch_guard.py",
        "diffusers/utils/peft_utils.py",
    ],
    FrameKind.GENERATED: ["<frozen runpy>", "<eval_with_key>.3", "/tmp/torchinductor_ml/a/b.py"],
}
USER, LIBRARY, TORCH = (Frame("f", file, 1) for file in ("train.py", "timm/a.py", "torch/a.py"))


def module(name):
    return Frame(name, "", None, module=name)


@pytest.mark.parametrize(
    ("file", "kind"), [(file, kind) for kind, files in FILES_BY_KIND.items() for file in files]
)
def test_whose_file_it_is(file, kind):
    assert classify_frame(Frame("f", file, 1)) == kind


def test_the_line_is_the_innermost_of_the_users_with_a_librarys_under_it():
    outer = Frame("main", "train.py", 9)
    assert find_line((TORCH, LIBRARY, USER, outer)) == (USER, LIBRARY)
    assert find_line((TORCH, USER, LIBRARY, outer)) == (USER, None)
    assert find_line((TORCH, LIBRARY)) == (LIBRARY, None)
    assert find_line((TORCH, module("Linear"))) == (TORCH, None)


def test_a_compiled_region_has_the_line_that_calls_it():
    call, caller = Frame("_fn", "torch/_dynamo/eval_frame.py", 1), Frame("main", "train.py", 9)
    generated = Frame("call", "/tmp/torchinductor_ml/a/b.py", 1)
    assert find_line((generated, USER, call, caller)) == (caller, USER)
    assert find_line((TORCH, USER, call, caller)) == (USER, None)


def test_a_string_is_the_users_only_as_the_program():
    program, spawn = Frame("<module>", "<string>", 1), Frame("f", "multiprocessing/spawn.py", 1)
    assert find_line((LIBRARY, program))[0] == program
    assert find_line((LIBRARY, spawn, program))[0] == LIBRARY
    assert find_line((program, USER))[0] == USER


def test_the_module_is_the_innermost_with_code_of_its_own():
    layer = TORCH, module("Linear"), TORCH, module("Sequential")
    assert find_module((*layer, LIBRARY, module("MLP"), USER, module("Net"))) == ("MLP", "Linear")
    assert find_module((TORCH, USER, module("Net"))) == ("Net", None)
    assert find_module((*layer, USER)) == ("Linear", None)
    assert find_module((USER,)) == (None, None)


def test_a_place_has_its_folder_only_if_the_name_says_little():
    assert format_place("/a/train.py", 41, "main") == "train.py:41 in main"
    assert format_place("/a/net/__init__.py", None, "f") == "net/__init__.py in f"
