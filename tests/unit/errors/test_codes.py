"""The table of failures agrees with the code that raises them.

A mistyped code or a missing fact would otherwise be a KeyError, and only when the failure happens.
"""

import ast
from functools import cache
from string import Formatter
from typing import NamedTuple

import pytest

from gputop.errors.codes import FAILURES
from gputop.errors.failure import make_failure
from tests.fakes.machine import ROOT


class Use(NamedTuple):
    where: str
    code: str
    missing: set[str]  # the fields of the code's text for which the call gives no fact


def fields_of(code):
    parts = Formatter().parse("".join(FAILURES.get(code, ())))
    return {field for _, field, _, _ in parts if field is not None} - {"there"}


def missing_facts(code, call):
    given = {keyword.arg for keyword in call.keywords}
    return set() if None in given else fields_of(code) - given  # None stands for **facts


def literals(node):
    """The strings that an expression is written to choose from."""
    match node:
        case ast.Constant(value=str()):
            return [node]
        case ast.IfExp():
            return literals(node.body) + literals(node.orelse)
    return []


def failure_calls(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[_, *_]):
                if name in ("GputopError", "make_failure"):
                    yield node
            case ast.ClassDef(bases=[ast.Name(id="GputopError")]):
                calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
                yield from (c for c in calls if ast.unparse(c.func) == "super().__init__")


def find_uses(source, name="source"):
    """Where a call computes its code, every other code that its file spells is a candidate."""
    tree = ast.parse(source)
    computed, accounted = [], set()
    for call in failure_calls(tree):
        codes = literals(call.args[0])
        accounted.update(codes)
        for code in codes:
            yield Use(f"{name}:{code.lineno}", code.value, missing_facts(code.value, call))
        if not codes and call.keywords:
            computed.append(call)
    for node in ast.walk(tree):  # parents come first
        if isinstance(node, ast.Compare):
            accounted.update(ast.walk(node))
        is_code = isinstance(node, ast.Constant) and node.value in FAILURES
        if computed and is_code and node not in accounted:
            missing = min((missing_facts(node.value, call) for call in computed), key=len)
            yield Use(f"{name}:{node.lineno}", node.value, missing)


@cache
def all_uses():
    paths = [*(ROOT / "collector/gputop").rglob("*.py"), *(ROOT / "tui").rglob("*.py")]
    return [use for path in paths for use in find_uses(path.read_text(), path.relative_to(ROOT))]


def test_the_search_finds_mistakes():
    source = """
raise GputopError("no_such_proces", pid=1)
make_failure("no_gpu" if x else "no_such_gpu", index=1)
code = "gpu_stuck"
failure.GputopError(code, pid=1)
"""
    assert [use[1:] for use in sorted(find_uses(source))] == [
        ("no_such_proces", set()),
        ("no_gpu", set()),
        ("no_such_gpu", {"choices"}),
        ("gpu_stuck", {"waiting"}),
    ]


def test_every_code_that_is_raised_is_in_the_table():
    assert [use for use in all_uses() if use.code not in FAILURES] == []


def test_every_call_gives_the_facts_that_its_text_needs():
    assert [use for use in all_uses() if use.missing] == []


def test_every_code_in_the_table_is_raised():
    assert FAILURES.keys() - {use.code for use in all_uses()} == set()


def test_every_failure_has_a_message_and_a_fix():
    for code in FAILURES:
        failure = make_failure(code, **dict.fromkeys(fields_of(code), "fact"))
        assert failure.message and failure.fix, code
        assert not set("{}") & set(failure.message + failure.fix), code


@pytest.mark.parametrize(
    ("fact", "text"), [("\x1b{0}", "\\x1b{0}"), (["a\n", "b"], "a\\n\nb"), (7, "7")]
)
def test_facts_are_made_safe_and_a_list_becomes_lines(fact, text):
    assert make_failure("wrong_usage", cause=fact, command="gputop").message == text
