from dataclasses import replace

import pytest
from msgspec.structs import replace as replace_struct

from gputop.analysis.report import analyse
from gputop.model.report import Location
from gputop.model.stacks import Operator, Site
from gputop.present.report import source
from tests.support.planted_sites import launches, library_line, module_call, user_line


def report(*work):
    return analyse(launches(*work))


def cells(table):
    return [row.cells for row in table.rows]


def test_passes_have_columns_only_where_there_is_a_backward_pass():
    stack = (user_line(41, "loss = model(x)"),)
    label = "train.py:41 in main    loss = model(x)"
    table = source.line_table(report((Site(stack), 75), (Site(), 25)))
    assert table.headings == ("SHARE", "GPU", "LINE")
    assert cells(table) == [("75%", "75 µs", label), ("25%", "25 µs", "(no stack)")]
    table = source.line_table(
        report((Site(stack), 25), (Site(stack, None, True), 50), (Site(), 25))
    )
    assert table.headings == ("SHARE", "GPU", "FORWARD", "BACKWARD", "LINE")
    assert cells(table) == [
        ("75%", "75 µs", "25 µs", "50 µs", label),
        ("25%", "25 µs", "", "", "(no stack)"),
    ]


@pytest.mark.parametrize(
    ("times_us", "shown", "rest"),
    [
        ([100] * 8, 6, ("25%", "200 µs", "  └ 2 other lines")),
        ([995, 5], 1, ("0.5%", "5 µs", "  └ 1 other line")),
    ],
    ids=["too many", "too small"],
)
def test_a_librarys_lesser_lines_are_summed_in_one_row(times_us, shown, rest):
    made = report(
        *((Site((library_line(n), user_line(41))), us) for n, us in enumerate(times_us, 1))
    )
    _, *inner, last = cells(source.line_table(made))
    assert [row[-1] for row in inner] == [f"  └ layers.py:{n + 1} in run" for n in range(shown)]
    assert last == rest
    assert len(source.line_table(made, show_all=True).rows) == 1 + len(times_us)


def test_a_module_names_its_main_layers():
    block = user_line(5), module_call("Block")
    layers = [(Site((module_call(n), *block)), us) for n, us in (("Linear", 60), ("ReLU", 2))]
    assert cells(source.module_table(report(*layers, (Site(block), 18), (Site(), 20)))) == [
        ("80%", "80 µs", "Block  (Linear 75%)"),
        ("20%", "20 µs", "(in no module)"),
    ]


def test_an_operators_rate_is_all_its_flops_over_all_its_time():
    made = report(
        (Site(operator=Operator("mm", ((8, 4), ()), "float32", 3e9)), 300),
        (Site(operator=Operator("mm", ((2, 2),), "float16", 5e9)), 100),
        (Site(operator=Operator("add", ((9,),), "float32", 7e7)), 350),
        (Site(operator=Operator("add", ((3,),), "float32")), 250),
    )
    assert cells(source.shape_table(made)) == [
        ("35%", "350 µs", "1", "0.200", "add  float32  9"),
        ("30%", "300 µs", "1", "10.0", "mm  float32  8×4, scalar"),
        ("25%", "250 µs", "1", "-", "add  float32  3"),
        ("10%", "100 µs", "1", "50.0", "mm  float16  2×2"),
    ]
    assert cells(source.operator_table(made)) == [
        ("60%", "600 µs", "2", "-", "add"),
        ("40%", "400 µs", "2", "20.0", "mm"),
    ]


def test_without_shapes_the_table_says_how_to_get_them():
    table = source.shape_table(report((Site(operator=Operator("mm")), 5)))
    assert table.headings == ("SHARE", "GPU", "CALLS", "OPERATOR")
    assert "--shapes" in table.subtitle


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ((None, None, True, False, 90), []),
        ((None, None, True, False, 60), ["  └ 60% of it is at this line"]),
        ((None, "mm", False, True, 100), ["  └ mm, backward"]),
        (
            (library_line(9), None, True, True, 100),
            ["  └ layers.py:9 in run, forward and backward"],
        ),
    ],
)
def test_a_findings_line_in_words(details, expected):
    where = Location("/home/ml/train.py", 7, "main", "x.item()", *details)
    assert source.format_location(where) == ["train.py:7 in main    x.item()", *expected]


@pytest.mark.parametrize(
    ("graph", "operator", "hints"),
    [
        (0, Operator("aten::mm"), ["--shapes"]),
        (2, Operator("aten::mm"), []),
        (2, None, ["gputop run"]),
    ],
    ids=["eager", "a graph's own lines", "a replay's line"],
)
def test_a_hint_names_only_what_would_add_to_the_table(graph, operator, hints):
    trace = launches((Site((user_line(41),), operator), 75))
    trace.graph[:] = graph
    trace = replace(trace, info=replace_struct(trace.info, cupti_version=130001))
    tables = source.source_tables(analyse(trace))
    shown = " ".join(table.subtitle for table in tables if table.rows)
    assert [hint for hint in ("--shapes", "gputop run") if hint in shown] == hints
