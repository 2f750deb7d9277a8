"""Masks the secrets in a line of Python or C++, by the rules for command lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

from gputop.base.masking import (
    ARG_SEPARATOR,
    MAX_INSPECTED_CHARS,
    MAX_SEARCHED_CHARS,
    RANDOM_LOOKING,
    TextSpan,
    compile_once,
    find_secrets,
    is_secret,
    mask_spans,
    restore_white_space,
)

_SOURCE_TOKEN = (
    r"""(?s)(?<!\w)(?P<prefix>(?i:[bfrtul8]{0,3}))(?P<quote>"{3}|'{3}|["'])"""
    r"(?P<string>(?:\\.?|(?!(?P=quote))[^\\])*)(?:(?P=quote)|\Z)"
    r"|(?P<number>(?<![.'])\d[\w.']*(?=\s*(?:[,;)\]}#]|/[/*]|\Z)))"
    r"|(?P<word>\w+)|[=!<>:+]=|::|\S"
)
_CHARACTER = r"(?s)\\?."  # of a string
_UNESCAPED = {"\\n": "\n", "\\t": " ", ARG_SEPARATOR: " "}
_COMMENT_START = r"#|/\*|//(?!\s*[\w.]+[,)\]])"  # but not the division in f(n // 2, key=key)
_BETWEEN_ARGUMENTS = r"\s*,\s*"
_VARIABLE_NAME = r"[A-Z]+(?:_[A-Z\d]+)+"  # HF_TOKEN
_PLACEHOLDER = r"\{[\w.]+\}"  # in an f-string
_MAX_PASSES = 4  # a mask that covers a quote in a comment changes how the rest reads
_MAX_NAMES = 3  # that one value is judged by, as in a = b = "c"


@dataclass
class _Bracket:
    """The names that a literal inside one pair of brackets may be the value of."""

    outer: tuple[str, ...] = ()  # `keys` in keys = ["a", "b"]
    distant: tuple[str, ...] = ()  # `key` and `load` in key = load("a")
    assigned: tuple[str, ...] = ()  # `key` in key = "a", up to the next comma
    last: str = ""  # the name that an `=` would assign to

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.outer, *self.assigned)[-_MAX_NAMES:]


def _is_distant_secret(name: str, value: str) -> bool:
    """Judge a value that is only near a name. Models have a `key` and a `token` on many lines."""
    if value == name or compile_once(_VARIABLE_NAME).fullmatch(value):
        return False
    is_credential = "secret" in name.lower() or is_secret(name, "1", False)
    return is_secret(name, value, False) and bool(
        is_credential or compile_once(RANDOM_LOOKING).search(value)
    )


def _find_named_literals(tokens: Sequence[re.Match[str]]) -> Iterator[TextSpan]:
    """Find the strings and numbers that code gives to a secret's name."""
    brackets = [_Bracket()]
    for previous, token in zip((None, *tokens), tokens, strict=False):
        inner, text, before = brackets[-1], token[0], previous[0] if previous else ""
        if token["quote"] or (token["number"] and before in ("=", ":")):
            kind = "string" if token["quote"] else "number"
            value = token[kind][:MAX_INSPECTED_CHARS]
            distant = (*inner.distant, inner.last) if token["quote"] else ()
            if any(is_secret(name, value, False) for name in inner.names) or any(
                _is_distant_secret(name, value) for name in distant
            ):
                yield token.span(kind)
            elif compile_once(r"[\w.-]+").fullmatch(value):
                inner.last = value
                if before == "(":  # getenv("HF_TOKEN", "a")
                    inner.distant += (value,)
        elif token["word"] and text not in ("or", "else"):
            inner.last = text[-MAX_INSPECTED_CHARS:]
        elif text in ("=", ":", ":=", "+="):
            inner.assigned, inner.last = (*inner.assigned, inner.last)[-_MAX_NAMES:], ""
        elif text in (",", ";"):
            inner.assigned, inner.last = (), ""
        elif text in ("(", "[", "{"):
            if not previous or not (previous["word"] or before in ")]"):
                brackets.append(_Bracket(inner.names, inner.distant[-_MAX_NAMES:]))
            elif text == "[":
                brackets.append(_Bracket())
            else:
                names = (*inner.distant, *inner.names, inner.last)
                brackets.append(_Bracket(distant=names[-_MAX_NAMES:]))
        elif text in (")", "]", "}") and len(brackets) > 1:
            brackets.pop()
            if previous and previous["quote"]:  # environ["HF_TOKEN"] = "a"
                brackets[-1].last = inner.last


def _find_in_arguments(line: str, strings: Sequence[re.Match[str]]) -> Iterator[TextSpan]:
    """Find the secrets in the command line that has these strings as its arguments."""
    spelled = [compile_once(_CHARACTER).findall(string["string"]) for string in strings]
    searched = ARG_SEPARATOR.join(
        "".join(_UNESCAPED.get(each, each[-1]) for each in characters) for characters in spelled
    )
    marks = bytearray(len(searched))
    for start, end in find_secrets(searched):
        marks[start:end] = b"*" * (end - start)
    offset = 0
    for string, characters in zip(strings, spelled, strict=True):
        positions = list(accumulate(map(len, characters), initial=string.start("string")))
        for found in re.finditer(rb"\*+", marks[offset : offset + len(characters)]):
            start, end = positions[found.start()], positions[found.end()]
            if not (
                "f" in string["prefix"] and compile_once(_PLACEHOLDER).fullmatch(line, start, end)
            ):
                yield start, end
        offset += len(characters) + 1


def _find_in_strings(line: str, tokens: Sequence[re.Match[str]]) -> Iterator[TextSpan]:
    """Find the secrets within strings. Those with only commas between are one command line."""
    commands: list[list[re.Match[str]]] = []
    end = 0
    for token in (token for token in tokens if token["quote"]):
        if not commands or not compile_once(_BETWEEN_ARGUMENTS).fullmatch(line, end, token.start()):
            commands.append([])
        commands[-1].append(token)
        end = token.end()
    for strings in commands:
        yield from _find_in_arguments(line, strings)


def _find_in_comment(line: str, tokens: Sequence[re.Match[str]]) -> Iterator[TextSpan]:
    starts = (
        token.start() for token in tokens if compile_once(_COMMENT_START).match(line, token.start())
    )
    first = next(starts, len(line))
    for start, end in find_secrets(restore_white_space(line[first:])):
        yield first + start, first + end


def _mask_line(line: str) -> str:
    tokens = list(compile_once(_SOURCE_TOKEN).finditer(line))
    spans = chain(
        _find_named_literals(tokens), _find_in_strings(line, tokens), _find_in_comment(line, tokens)
    )
    return mask_spans(line, sorted(span for span in spans if span[0] < span[1]))


def mask_source(line: str) -> str:
    """Return a line of Python or C++ as safe text, with the secrets that it spells out masked.

    Those are in its strings, its comment or a bare number. An expression is never one.
    """
    for _ in range(_MAX_PASSES):
        line, before = _mask_line(line[:MAX_SEARCHED_CHARS]), line
        if line == before:
            break
    return line
