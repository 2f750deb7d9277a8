"""Checks that the Python names which the user docs show exist. They are found in the text."""

import inspect
import json
import pkgutil
import re
import sys

import pytest

import gputop
from tests.fakes.machine import ROOT
from tests.integration.docs.examples import FENCED, USER_PAGES

API_PAGE = FENCED.sub("", (ROOT / "docs/python.md").read_text())
DOTTED = re.compile(r"`(gputop(?:\.\w+)+)[`(]")
PATHS = sorted({path for page in USER_PAGES for path in DOTTED.findall(page.read_text())})
SIGNATURES = re.findall(r"^\| `(\w+)(\(.*?\))` \|", API_PAGE.partition("\n| Class ")[0], re.M)
# Names of Python, CUDA and other packages, values of `method`, and a failure code.
NOT_ATTRIBUTES = {"None", "null", "RuntimeWarning", "ValueError", "msgspec.to_builtins", "CUstream"}
NOT_ATTRIBUTES |= {"GPUTOP_DCGM", "cupti", "events", "graph", "output_diverted"}
# What a passage about each of these may also speak of, without naming it.
GOES_WITH = {
    "bench": ["Timing"],
    "bench_many": ["Timing"],
    "Recipe": ["capture"],
    "Counting": ["capture", "Profile"],
}

# Prints the parameters of each public function, and the attributes of a real object of each class.
LIST_MEMBERS = """
import ctypes, inspect, json, sys, gputop

cuda = ctypes.CDLL("libcuda.so.1")
ctypes.CDLL("libcupti.so.13")

def launch():
    cuda.fake_kernel(b"gemm", 5000)

def members(value, depth=3):
    if isinstance(value, (list, tuple)) and value:
        value = value[0]
    if inspect.isfunction(value) or inspect.ismethod(value):
        return dict.fromkeys(inspect.signature(value).parameters, {})
    if not depth or not type(value).__module__.startswith("gputop"):
        return {}
    names = [name for name in dir(value) if not name.startswith("_")]
    return {name: members(getattr(value, name), depth - 1) for name in names}

with gputop.trace() as recording:
    launch()
try:
    gputop.load("absent")
except gputop.GputopError as error:
    objects = [error, recording, gputop.bench(launch, repeats=1), gputop.load(sys.argv[1])]
objects += [gputop.Recipe(), gputop.Counting(), gputop.snapshot(window_s=0)]
found = {name: members(getattr(gputop, name)) for name in gputop.__all__}
found["capture"] = members(inspect.getmodule(gputop.load).capture)
for name in gputop.__all__:
    if inspect.isclass(kind := getattr(gputop, name)):
        (found[name],) = [members(each) for each in objects if isinstance(each, kind)]
print(json.dumps(found))
"""


def parameters_of(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def passages():
    """Yield each paragraph and table row of python.md, after its heading and its table's head."""
    heading = ""
    for paragraph in API_PAGE.split("\n\n"):
        if paragraph.startswith("#"):
            heading = f"`{paragraph.strip('# ')}`" if paragraph.startswith("###") else ""
        elif paragraph.startswith("|"):
            head, _, *rows = paragraph.splitlines()
            yield from ((f"{heading} {head}", row) for row in rows)
        else:
            yield heading, paragraph


def names_in(text):
    """Yield the dotted name in each piece of code, such as `t.save(path)` or `compare=True`."""
    for code in re.findall(r"`([^`]+)`", text):
        if match := re.fullmatch(r"(?:gputop\.)?([A-Za-z][\w.]*)(?:=.*|\((.*)\))?", code):
            yield match[1]
            arguments = re.findall(r"(?:^|, )([a-z]\w*)", match[2] or "")
            yield from (f"{match[1]}.{argument}" for argument in arguments)


def look_up(name, scope):
    for part in name.split("."):
        if part not in scope:
            return None
        scope = scope[part]
    return scope


def test_the_manual_shows_paths_and_signatures_where_they_are_looked_for():
    assert set() < set(DOTTED.findall((ROOT / "docs/protocol.md").read_text())) < set(PATHS)
    assert SIGNATURES


@pytest.mark.parametrize("path", PATHS)
def test_a_dotted_path_resolves(path):
    assert pkgutil.resolve_name(path) is not None


@pytest.mark.parametrize(("name", "signature"), SIGNATURES, ids=[name for name, _ in SIGNATURES])
def test_a_function_has_the_parameters_and_defaults_shown(name, signature):
    # `gputop.capture` is a callable package, which hides the function that stands beside `load`.
    function = getattr(inspect.getmodule(gputop.load) if name == "capture" else gputop, name)
    assert parameters_of(function) == parameters_of(eval(f"lambda {signature[1:-1]}: None"))


def test_every_name_on_the_python_page_exists(machine):
    """A name must be public, or belong to something that its passage or its heading names."""
    capture = ROOT / "tests/data/format-1/captures/counters.json.gz"
    libraries = f"{machine.folder / 'lib'}:{machine.built}"
    result = machine.run(
        capture,
        program=[sys.executable, "-c", LIST_MEMBERS],
        env=machine.environment | {"LD_LIBRARY_PATH": libraries},
    )
    assert result.returncode == 0, result.stderr
    public = json.loads(result.stdout)
    public["t"] = public["Recording"]  # as in the example
    shown, missing = set(), []
    for context, text in passages():
        names = list(names_in(text))
        subjects = [name for name in (*names_in(context), *names) if name in public]
        subjects += [other for name in subjects for other in GOES_WITH.get(name, ())]
        scopes = [public, *(public[subject] for subject in subjects)]
        for name in names:
            found = [members for s in scopes if (members := look_up(name, s)) is not None]
            scopes += found
            shown.add(name)
            if not found and name not in NOT_ATTRIBUTES:
                missing.append((name, text[:60]))
    assert missing == []
    assert set(gputop.__all__) <= shown
