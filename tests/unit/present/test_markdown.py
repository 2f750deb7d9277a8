"""The report as Markdown, read back by a parser."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gputop.analysis.report import analyse
from gputop.cli.main import main
from gputop.present.blocks import ReportTable, TableRow, TextBlock
from gputop.present.layout.markdown import format_blocks
from gputop.present.report.markdown import format_markdown
from tests.support.paths import DATA
from tests.support.source_traces import llama_training

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    "`",
    "```",
    "|",
    "\\",
    " ",
    "*a*",
    "_b_",
    "<img src=x>",
    "[a](b)",
    "@you",
    "&amp;",
    "#",
    "~~",
    "x",
    ".",
]
HOSTILE = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip)


def inline_kinds(tokens):
    return {child.type for token in tokens for child in token.children or ()}


@given(HOSTILE, st.booleans())
def test_outside_text_stays_text(text, is_code):
    table = ReportTable("Kernels", ("N", "NAME"), [TableRow(("1", text))], is_code=is_code)
    page = format_blocks([TextBlock("Found", [f"It is in {text} now."], code=[text]), table], None)
    tokens = PARSER.parse("\n".join(page))
    assert inline_kinds(tokens) <= {"text", "code_inline"}
    assert [token.content for token in tokens if token.type == "fence"] == [f"{text}\n"]
    sentence, _, _, _, _, cell = (token for token in tokens[3:] if token.type == "inline")
    assert (
        "".join(child.content for child in sentence.children).split()
        == f"It is in {text} now.".split()
    )
    assert "".join("".join(child.content for child in cell.children).split()) == "".join(
        text.split()
    )
    assert not any("@" in child.content for child in sentence.children if child.type == "text")


def test_the_page_has_the_finding_its_whole_path_and_the_tables(capfd):
    assert (
        main(["report", str(DATA / "faults/vit_inference_in_fp32.json.gz"), "--format", "markdown"])
        == 0
    )
    page = capfd.readouterr().out
    assert page.index("## Time by category") < page.index(
        "## 1. Matrix products in fp32 (could save about 65%"
    )
    assert '`torch.set_float32_matmul_precision("high")`' in page
    assert "`/home/ml/gputop/benchmarks/findings/jobs/busy.py:37`" in page
    assert sum(token.type == "table_open" for token in PARSER.parse(page)) >= 5


def test_a_traces_own_names_make_no_markup():
    made = llama_training(command="python <b>x</b> `y`")
    made = replace(made, names=[f"{name}<script>|*a*" for name in made.names])
    tokens = PARSER.parse(format_markdown(made, analyse(made), None, show_all=True))
    assert inline_kinds(tokens) == {"text", "code_inline"}
