"""Lays out a report's blocks as Markdown. Names and source lines stay text, whatever they hold."""

import re
from collections.abc import Iterable
from itertools import groupby

from gputop.present.blocks import ReportBlock, ReportTable, TextBlock
from gputop.present.layout.text import keep_top_rows

# A word or a number that holds no markup, and would not become a link or a mention.
_PLAIN_RE = re.compile(r"\(?[-+×]?[^\W_]([^\W_]|['%-]|[.,](?=\d)|/(?=[^\W_]))*\)?[.,;:]?")


def _fence_for(text: str, min_length: int) -> str:
    """Return more backticks than any run of them in the text."""
    return "`" * max(min_length, 1 + max(map(len, re.findall("`+", text)), default=0))


def code_span(text: str) -> str:
    fence = _fence_for(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def format_inline(text: str) -> str:
    """Return a line with all but its plain words and numbers in code spans."""
    parts = []
    for is_plain, words in groupby(text.split(), lambda word: bool(_PLAIN_RE.fullmatch(word))):
        run = " ".join(words)
        code = "" if is_plain else run.rstrip(".,;:")
        parts.append(code_span(code) + run[len(code) :] if code else run)
    return " ".join(parts)


def _heading(title: str, subtitle: str) -> str:
    return f"## {format_inline(title)}" + (f" ({format_inline(subtitle)})" if subtitle else "")


def _format_text(block: TextBlock) -> list[str]:
    lines = [_heading(block.title, block.subtitle), ""]
    if block.code:
        fence = _fence_for("\n".join(block.code), 3)
        lines += [f"{fence}text", *block.code, fence, ""]
    return [*lines, *(f"- {format_inline(line)}" for line in block.lines)]


def _format_name(table: ReportTable, name: str) -> str:
    cell = code_span(name.strip()) if table.is_code and name.strip() else format_inline(name)
    # A bar ends a cell even inside a code span, and a backslash before ours would free it.
    return cell.replace("\\|", "\\ |").replace("|", "\\|")


def _format_table(table: ReportTable, max_rows: int | None) -> list[str]:
    rows = [
        (*values, _format_name(table, name)) for *values, name in keep_top_rows(table, max_rows)
    ]
    rule = ["---:"] * (len(table.headings) - 1) + ["---"]
    lines = [f"| {' | '.join(cells)} |" for cells in (table.headings, rule, *rows)]
    if omitted := len(table.rows) - len(rows):
        lines += ["", f"And {omitted:,} more."]
    return [_heading(table.title, table.subtitle), "", *lines]


def format_blocks(blocks: Iterable[ReportBlock], max_rows: int | None) -> list[str]:
    """Return the lines of the paragraphs and tables, with an empty line after each."""
    lines = []
    for block in blocks:
        match block:
            case TextBlock():
                lines += [*_format_text(block), ""]
            case ReportTable() if block.rows:
                lines += [*_format_table(block, max_rows), ""]
    return lines
