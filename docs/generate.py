"""Fills the manual's reference tables from the code. `make docs` runs it.

A page marks a region with `<!-- KIND:NAME -->` and `<!-- end -->`. `_RENDERERS` has the kinds.
"""

import re
from argparse import SUPPRESS, Action, ArgumentParser, _SubParsersAction
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from gputop.cli.arguments import build_parser
from gputop.cli.commands import COMMANDS, DEFAULT_COMMAND
from gputop_tui.keyboard.bindings import HELP_SECTIONS, HOST_KEYS

DOCS = Path(__file__).parent
_REGION = re.compile(r"^(<!-- (\w+):([\w-]*) -->\n).*?^(<!-- end -->)$", re.DOTALL | re.MULTILINE)
_COMMON = "common"  # the title for the options that have none and that many commands take
_MIN_COMMON_COMMANDS = 3


class Option(NamedTuple):
    """A flag or a positional argument, as the manual shows it."""

    name: str  # its longest spelling
    usage: str
    help: str


def _slug(title: str) -> str:
    return title.lower().replace(" ", "-")


def _format_table(heading: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (heading, *rows))
    lines = [f"| {left} | {right} |" for left, right in cells]
    return "\n".join([lines[0], "|---|---|", *lines[1:]])


def _format_help(text: str) -> str:
    """Turn a line of --help into Markdown, with its flags as code."""
    text = re.sub(r"(?<![\w-])--?[a-z][\w-]*", r"`\g<0>`", text.replace("%%", "%"))
    return text[:1].upper() + text[1:]


def _describe(action: Action) -> Option:
    value = "|".join(action.choices) if action.choices else str(action.metavar or action.dest)
    value = value if action.choices else value.upper()
    forms: dict[object, str] = {0: "", "?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}..."}
    spellings = [*action.option_strings] or [""]
    name = spellings[-1] or value
    spellings[-1] = f"{spellings[-1]} {forms.get(action.nargs, value)}".strip()
    return Option(
        name, ", ".join(f"`{s}`" for s in spellings), _format_help(action.help or action.dest)
    )


def _list_options(parser: ArgumentParser) -> Iterator[tuple[str | None, Option]]:
    """Yield each option, after the title of its group if the command gave it one."""
    for group in parser._action_groups:
        is_titled = group not in (parser._positionals, parser._optionals)
        for action in group._group_actions:
            is_hidden = action.dest == "help" or action.help == SUPPRESS
            if not (is_hidden or isinstance(action, _SubParsersAction)):
                yield (group.title if is_titled else None), _describe(action)


@cache
def _find_shared_options() -> dict[Option, str]:
    """Return each option that is listed once for all its commands, with its group's title."""
    parsers = map(build_parser, (DEFAULT_COMMAND, *COMMANDS))
    found = [each for parser in parsers for each in _list_options(parser)]
    counts = Counter(option for _, option in found if option.name.startswith("-"))
    common = {option: _COMMON for option, n in counts.items() if n >= _MIN_COMMON_COMMANDS}
    return common | {option: title for title, option in found if title}


def _format_options(options: Iterable[Option]) -> str:
    return _format_table(("Option", "Meaning"), ((each.usage, each.help) for each in options))


def _render_commands(_: str) -> str:
    rows = ((f"[`{name}`](#gputop-{name})", _format_help(text)) for name, text in COMMANDS.items())
    return _format_table(("Command", "Does"), rows)


def _render_options(command: str) -> str:
    """Return a command's own options as a table, and then the names of the shared ones."""
    shared = _find_shared_options()
    options = [option for _, option in _list_options(build_parser(command))]
    own = [option for option in options if option not in shared]
    links = []
    for title in dict.fromkeys(shared[option] for option in options if option in shared):
        taken = [option for option in options if shared.get(option) == title]
        is_whole = len(taken) == list(shared.values()).count(title)
        text = title if is_whole else ", ".join(f"`{option.name}`" for option in taken)
        links.append(f"[{text}](#{_slug(title)})")
    return f"{_format_options(own)}\n\nAlso: {'; '.join(links)}."


def _render_group(slug: str) -> str:
    options: dict[str, Option] = {}  # one flag may have two wordings
    for option, title in _find_shared_options().items():
        if _slug(title) == slug:
            options.setdefault(option.name, option)
    if not options:
        raise ValueError(f"no command has a group of options called {slug!r}")
    return _format_options(options.values())


def _summarize(message: str) -> str:
    """Return a message's first sentence, with its fields in capitals and no closing cause."""
    sentence = re.split(r"\.(?=[ {]|$)|:\n", message)[0]
    sentence = re.sub(r"^(\S+ \S+ .+): {cause}$", r"\1", sentence)
    return re.sub(r"{(\w+)}", lambda field: field[1].upper(), sentence)


def _render_errors(module: str) -> str:
    """Return each code of a module of `gputop.errors.codes`, with the start of its message."""
    names = vars(import_module(f"gputop.errors.codes.{module}"))
    (failures,) = (table for name, table in names.items() if name.endswith("_FAILURES"))
    return "\n".join(f"- `{code}`: {_summarize(text)}." for code, (text, _) in failures.items())


def _render_keys(_: str) -> str:
    """Return a table for each section of the screen's help."""
    tables = []
    for title, keys in (HELP_SECTIONS | {"The fleet view": HOST_KEYS}).items():
        rows = ((f"`{key.label}`", _format_help(key.description)) for key in keys)
        tables.append(_format_table((title, "Does"), rows))
    return "\n\n".join(tables)


_RENDERERS: dict[str, Callable[[str], str]] = {
    "commands": _render_commands,
    "options": _render_options,
    "group": _render_group,
    "errors": _render_errors,
    "keys": _render_keys,
}


def fill_regions(page: str) -> str:
    """Return the text of a page with each marked region written anew."""
    return _REGION.sub(lambda m: f"{m[1]}{_RENDERERS[m[2]](m[3])}\n\n{m[4]}", page)


def main() -> None:
    for path in sorted(DOCS.glob("*.md")):
        text = path.read_text()
        if (filled := fill_regions(text)) != text:
            path.write_text(filled)
            print(f"Updated docs/{path.name}")


if __name__ == "__main__":
    main()
