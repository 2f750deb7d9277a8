"""Finds the user docs, and the fenced examples in them."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tests.fakes.machine import ROOT

FOR_DEVELOPERS = ("architecture.md", "internals.md", "testing.md", "CONTRIBUTING.md")
PAGES = (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")))
USER_PAGES = [page for page in PAGES if page.name not in FOR_DEVELOPERS]
FENCED = re.compile(r"^[ \t]*(`{3,}|~{3,}) *(\S*)[^\n]*\n(.*?)^[ \t]*\1", re.DOTALL | re.MULTILINE)

SHELL = ("sh", "bash", "shell", "console")
PYTHON = ("python", "pycon")


class Example(NamedTuple):
    page: str
    heading: str
    language: str
    text: str

    @property
    def first_line(self):
        return self.text.partition("\n")[0]

    def __str__(self):
        return f"{self.page}: {self.first_line}"


def find_examples(page: Path) -> Iterator[Example]:
    text = page.read_text()
    for match in FENCED.finditer(text):
        headings = re.findall(r"^#+ (.*)", FENCED.sub("", text[: match.start()]), re.MULTILINE)
        yield Example(page.name, "".join(headings[-1:]), match[2], textwrap.dedent(match[3]))


EXAMPLES = [example for page in USER_PAGES for example in find_examples(page)]


def examples_in(*languages):
    return [example for example in EXAMPLES if example.language in languages]
