"""Where a finding leads in the timeline, and what stays in sight there."""

import pytest

from gputop.analysis.findings import RULES
from gputop.model.trace import EventKind
from gputop.present.blocks import ReportTable, TextBlock
from gputop.stacks.frames import find_line
from gputop_tui.drawing.text import wrap_text
from gputop_tui.profile.tabs import Tab
from gputop_tui.profile.tabs.column_help import describe_columns
from gputop_tui.profile.tabs.report_layout import ReportLayout
from gputop_tui.profile.tabs.report_pane import tab_blocks
from gputop_tui.profile.timeline.lane_window import LaneWindow
from gputop_tui.profile.timeline.load import load_views
from gputop_tui.profile.timeline.view import TraceView
from tests.support.paths import DATA
from tests.support.traces import trace


def open_view(path):
    return load_views([DATA / path], {}, 80)[0]


@pytest.mark.parametrize(
    "job",
    [
        "electra_compressing_an_index",
        "llama_building_masks_in_python",
        "llama_emptying_the_cache",
        "llama_waiting_for_rewards",
        "resnet_loading_in_the_loop",
        "vit_inference_in_fp32",
    ],
)
def test_a_real_jobs_finding_selects_an_event_at_its_line(job):
    view = open_view(f"faults/{job}.json.gz")
    view.go_to_finding(finding := view.report.findings[0])
    assert find_line(view.site_of(view.selected).frames)[0].line == finding.where.line
    start, end = view.interval(view.selected)
    assert start < view.end_ns and end > view.start_ns


@pytest.mark.parametrize(
    ("path", "kind", "name"),
    [
        ("cases/allocator_gap_remedy.json", "host_gap", "cudaMallocAsync"),
        ("faults/gpt2_with_its_vocabulary.json.gz", "host_sync", "Memcpy DtoH (Device -> Pinned)"),
    ],
)
def test_a_wait_selects_its_cause_and_not_the_work_that_waited(path, kind, name):
    view = open_view(path)
    view.go_to_finding(next(each for each in view.report.findings if each.kind == kind))
    assert view.name_of(view.selected) == name


def test_samples_of_one_stack_are_one_bar():
    view = open_view("faults/llama_waiting_for_rewards.json.gz")
    view.go_to_finding(view.report.findings[0])
    start, end = view.interval(view.selected)
    assert 80e6 < end - start < 120e6  # the GPU's gap, and the step


def test_outer_frames_give_way_and_the_gpu_stays_in_sight():
    frames = [(f"f{n}", n, 10_000 - 2 * n, {"kind": EventKind.FRAME}) for n in range(40)]
    kernels = [("k", 4000 + 100 * n, 50) for n in range(20)]
    view = TraceView([trace([*kernels, *frames])], {}, 80)
    window = LaneWindow()

    def shown():
        return [view.lanes[n] for n in window.choose(view, 4)]

    assert shown()[0].on_gpu and shown()[-1] is view.lanes[-1]
    for _ in frames:
        view.change_lane(1)
        assert shown()[0].on_gpu and view.lane in shown() and len(shown()) == 4


@pytest.mark.parametrize("width", [40, 80])
def test_a_gain_is_shown_however_long_the_title(width):
    finding = open_view("cases/allocator_gap_remedy.json").report.findings[0]
    title, gain = max((rule.title for rule in RULES), key=len), "could save up to 55% of the step"
    page = ReportLayout([TextBlock(f"1. {title}", subtitle=gain, finding=finding)], width, "")
    lines = page.stops[0].draw(False), *page.lines[1:]
    assert sum(gain in "".join(each.text for each in line.segments) for line in lines) == 1


def test_a_findings_source_gets_its_own_line_if_it_needs_one():
    view = open_view("faults/llama_with_eager_attention.json.gz")
    page = ReportLayout(tab_blocks(view, Tab.FINDINGS), 80, "")
    assert ["".join(each.text for each in line.segments).strip() for line in page.lines[1:3]] == [
        "busy.py:81 in llama_with_eager_attention",
        "loss = model(batch, labels=batch).loss  # fault",
    ]


def test_a_long_name_wraps_between_its_parts():
    name = "at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>(int)"
    assert wrap_text(name, 28) == [
        "at::native::vectorized_",
        "elementwise_kernel<4,",
        "at::native::FillFunctor<",
        "float>>(int)",
    ]
    assert wrap_text("x" * 7, 5) == ["xxxxx", "xx"]


@pytest.mark.parametrize(
    "path", ["counters.json.gz", "faults/decoder_with_graphs.json.gz", "cases/two_process_groups"]
)
def test_the_help_explains_every_column_of_a_tab(path):
    view = open_view(path)
    for tab in (Tab.GRAPHS, Tab.COUNTERS, Tab.TIME, Tab.OPERATORS, Tab.LINES):
        (fields,) = describe_columns(tab).values()
        labels = f" {' '.join(label for label, _ in fields)} "
        tables = [b for b in tab_blocks(view, tab) if isinstance(b, ReportTable)]
        headings = {heading for table in tables for heading in table.headings[:-1]}
        assert [heading for heading in headings if f" {heading} " not in labels] == [], tab
