"""Finds the secrets in a command line, and masks them.

A secret is known by the name it is given, by the program that takes it, or by its own shape.
Any user can write a command line, so every pattern here takes linear time.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

from gputop.base.text import MAX_TEXT_CHARS, safe_text

Span = tuple[int, int]

MASK = "********"
# Stands between arguments during the search. `\s` matches it, so a pattern finds the same words
# whether they are arguments or part of a script.
_ARG_SEPARATOR = "\x1f"
# Only MAX_TEXT_CHARS characters are ever shown. The rest is searched to see a secret at the cut.
_MAX_SEARCHED_CHARS = 4 * MAX_TEXT_CHARS
_MAX_INSPECTED_CHARS = 200  # characters of a name or a value

# The words of a name, as in hf_token.
_PASSWORD_WORDS = (
    "passw(?:or)?d|passphrase|pwd|secret|credential|creds|cookie|authorization|bearer"
    "|webhook(?:_url)?|conn(?:ection)?_?str(?:ing)?"
)
_SECRET_WORD = re.compile(
    rf"(?:(?P<password>{_PASSWORD_WORDS}|(?<![a-z])(?:pw|jwt|dsn))|(?P<token>token|pass|auth)"
    r"|(?P<key>key)|(?<![a-z])(?:pat|sas|sig|signature|salt))(?P<plural>s)?(?![a-z])"
)
_CREDENTIAL_QUALIFIER = re.compile(
    r"(?:api|(?<![a-z])(?:access|account|admin|app|auth|aws|azure|bot|client|db|encryption|gh"
    r"|github|hf|hub|huggingface|license|master|oauth|openai|private|refresh|security|session"
    r"|signing|subscription|wandb))$"
)
_HARMLESS_QUALIFIER = re.compile(
    r"(?<![a-z])(?:[be]o[a-z]|pad|padding|unk|sep|cls|class|mask|blank|special|start|stop|end"
    r"|first|last|next|per|max|min|num|new|image|video|audio|placeholder|initializer|modifier"
    r"|trigger|think|prefix|middle|suffix|break"
    r"|prompt|text|input|output|label|metric|sort|cache|public"
    r"|forward|backward|single|one|two|second|multi|low|high|band|by)$"
)
_HARMLESS_SUFFIX = re.compile(
    r"_(?:file|filename|path|dir|url|uri|endpoint|env|var|name|ids?|type|mode|method|stdin)$"
)
_BOOLEAN_FLAG_PREFIX = re.compile(r"(?:no|use|with|without|enable|disable|ask|require|skip)_")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[.-]+")

# Values.
_SETTING_OR_FILE = re.compile(
    r"(?i:true|false|none|null)|[\w./~-]*\.(?:pem|key|crt|json|ya?ml|txt|py)"
)
_NUMBER_OR_TAG = re.compile(r"-?[\d_.]{1,12}(?:e-?\d+|[kmbt])?|<.*>|\[[A-Z]+\]", re.I)
_FIELD_NAME = re.compile(r"[a-z_./]{1,32}\d{0,2}")
_RANDOM_LOOKING = re.compile(
    r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[\da-f]{8}(?:-[\da-f]{4}){3}-", re.I
)
_ALREADY_MASKED = re.compile(r"\*{8}|\*+(?:\.\.\.)?$")

# How a name and its value are written, in a shell, in Python, in JSON or in a URL.
_QUOTE = r"""(?:'(?:"'"'){4}|'"'"'|'\\''|\\{0,7}(?:"{3}|'{3}|["']))"""
_CANDIDATE_NAME = re.compile(
    r"(?<![\w.-])(?=[\w.-]{0,100}?"
    r"(?:pa[st]|pw|key|token|secret|auth|cred|cookie|bearer|webhook|conn|sig|sa[sl]|jwt|dsn))"
    r"[\w.-]+",
    re.I,
)
_NAME_VALUE_SEPARATOR = re.compile(
    rf"(?P<closed>{_QUOTE}\]?)?(?:=|\s+=(?!=)\s*|(?P<colon>\s*:(?!:|//)\s*)"
    rf"|(?P<comma>,\s*(?={_QUOTE}))|(?P<gap>\s+))"
)
_OPTION = re.compile(r"(?:--[A-Za-z][\w.-]*|-[a-z_-]+|-[A-Z]|[|&;<>]+)(?![^\s=])")
_QUOTED = re.compile(
    rf"[bfr]?(?P<quote>{_QUOTE})"
    r"""(?:(?!(?P=quote))(?:\\'"'"'|\\.|[^\\]))*(?:(?P=quote)|\\?\Z)"""
    r"""(?:(?:"'"|\\')'[^']*')*\w*""",  # a shell joins the pieces of 'it'"'"'s' into one word
    re.S,
)
_BRACKETED = re.compile(r"(?:\[[^\]]{0,1000}\]|\{[^}]{0,1000}\}|\([^)]{0,1000}\))[^\s,;]*")
_UNQUOTED = re.compile(r"""(?:\\.|(?!,\\*["'])\S)*""")
_UNQUOTED_IN_LIST = re.compile(r"""(?:\\.|(?![,;&][\w.-]+=|,\\*["'])\S)*""")
_TRAILING_PUNCTUATION = "\"'\\,;)]}"
_NEXT_WORD = re.compile(r"\s+([A-Za-z0-9][\w-]*)(?!\S)")
_WORD_CHAR = re.compile(r"[\w.+=/@~-]")
_SHELL_C_OPTION = re.compile(r"\s-[a-z]*c\s*$")

# What stands before a secret that has no name.
_SKIPPED_ARGS = r"""(?:\s+[^\s;&|]+){0,24}?\s+["']?"""  # those between a program and its option
_SECRET_PREFIXES = tuple(
    re.compile(pattern)
    for pattern in (
        r"\b[Bb]earer\s+(?!-)",
        r"""\bsshpass(?:\s+-v)?\s+["']?-p\s*""",
        r"\b(?:wandb|swanlab)\s+login(?:\s+--host\s+\S+|\s+-[\w-]+(?:=\S+)?){0,8}\s+(?![-;&|<>])",
        rf"\bcurl{_SKIPPED_ARGS}(?:-[sSfLkvi]*[uU]\s*|--(?:proxy-)?user[\s=]+)",
        # With any program, a name and a password. Not a URL, a host and its port, or two ids.
        r"""(?<![\w-])(?:-[uU]|--(?:proxy-)?user)[\s=]+"""
        r"""(?=["']?[\w.@-]{1,100}:(?!//|\d+(?![^\s/])))""",
        rf"\b(?:docker|podman|buildah|skopeo|oras|registry|az|oc)\s+login{_SKIPPED_ARGS}-p\s*",
        rf"\b(?:mysql|mysqldump|mariadb){_SKIPPED_ARGS}-p(?=\S)",
        rf"\bredis-cli{_SKIPPED_ARGS}-a\s+",
        r"\b(?:aws_secret_access_key|aws_session_token|add-authtoken)\s+(?![=:-])",
    )
)
# In each of these, the groups are the secrets.
_URL_PASSWORD = r"""((?:(?!://)[^\s@"])+(?:@[^\s/@"',]*(?=@))*)@(?!sha256:)"""
_SECRET_FORMATS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?<![A-Za-z0-9])((?:hf_|api_org_|gh[pousr]_|gsk_|r8_|npm_)[A-Za-z0-9]{20,}"
        r"|(?:sk-|[sr]k_live_|github_pat_|glpat-|xox[a-z]-|xapp-|nvapi-|xai-|wandb_v1_|pypi-AgE"
        r"|dckr_pat_|AIza)[\w-]{16,}|ya29\.[\w.-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{12,}|dapi[0-9a-f]{32}"
        r"|(?<![_-])eyJ[\w-]{8,}\.[\w.-]{8,})",
        r"(?s)-----BEGIN[A-Z\s]{1,30}KEY[A-Z\s]{0,8}-----(.*?)(?:-----END|\Z)",
        rf"""://(?:([\w%.~+=-]{{20,}})|[^\s/:"'\[]*):(?!\d{{1,5}}/){_URL_PASSWORD}""",
        r"://(?:(?<=http://)|(?<=https://))([\w%.~+=-]+):?@",
        r"""(?<![^\s="'])[\w.-]+:([^\s/@"]{1,200})@(?!sha256:)\w""",
        r"(?:://hooks\.[\w.-]+/\w+|/webhook(?:s|b2)?)/([\w/@-]{3,})",
        r"(?i)(?:authorization|cookie):\s*(?:(?:basic|bearer|token)\s+)?"
        r"""((?:;\x1f|(?! -)[^"'\\\x1f\n])+)""",
    )
)


def _is_secret(name: str, value: str, may_be_switch: bool) -> bool:
    """Whether this is a secret, going by its name and, where that leaves doubt, by the value."""
    words = _WORD_BREAK.sub("_", name[-_MAX_INSPECTED_CHARS:]).lower().strip("_0123456789")
    if not value or _HARMLESS_SUFFIX.search(words) or name in ("PWD", "OLDPWD"):
        return False
    for word in _SECRET_WORD.finditer(words):
        before, after = words[: word.start()].rstrip("_"), words[word.end() :]
        if _SETTING_OR_FILE.fullmatch(value) and not word[0].startswith(("passw", "passp", "pw")):
            continue  # but people choose anything for a password
        if _RANDOM_LOOKING.search(value) and not (after and "/" in value):
            return True
        if may_be_switch and _BOOLEAN_FLAG_PREFIX.match(words):
            continue
        if word["password"] or _CREDENTIAL_QUALIFIER.search(before):
            secret = not (after and _NUMBER_OR_TAG.fullmatch(value))
        elif after or word["plural"] or _HARMLESS_QUALIFIER.search(before):
            secret = False
        elif not before and (word["token"] or word["key"]):
            secret = not (len(value) == 1 and value.isdigit())
        elif word["token"] or name.isupper():
            secret = not _NUMBER_OR_TAG.fullmatch(value)
        else:  # as a rule a field of the data, as in --chosen-key chosen
            secret = not (_NUMBER_OR_TAG.fullmatch(value) or _FIELD_NAME.fullmatch(value))
        if secret:
            return True
    return False


def _find_value(text: str, start: int, limit: int, in_list: bool = False) -> Span:
    """The value that starts here, without its quotes or the punctuation after it."""
    if quoted := _QUOTED.match(text, start, limit):
        inside = quoted.end("quote")
        return inside, inside + len(text[inside : quoted.end()].removesuffix(quoted["quote"]))
    if bracketed := _BRACKETED.match(text, start, limit):
        return bracketed.span()
    bare = (_UNQUOTED_IN_LIST if in_list else _UNQUOTED).match(text, start, limit)
    return start, start + len(bare[0].rstrip(_TRAILING_PUNCTUATION) if bare else "")


def _find_opening_delimiter(text: str, name_start: int) -> int | None:
    """Where the character before a name's word is. None if that word begins a script."""
    opening, lowest = name_start - 1, max(0, name_start - _MAX_INSPECTED_CHARS)
    while opening > lowest and _WORD_CHAR.match(text, opening):
        opening -= 1
    is_script = opening < 0 or _SHELL_C_OPTION.search(text, max(0, opening - 16), opening)
    return None if is_script else opening


def _find_secret_value(text: str, name_start: int, start: int) -> Span:
    """The value that starts here. In an argument or a quoted word, it runs to the end of that."""
    opening = (
        start - 1
        if text[start - 1] == _ARG_SEPARATOR
        else _find_opening_delimiter(text, name_start)
    )
    before = " " if opening is None else text[opening]
    if _ALREADY_MASKED.match(text, start):
        return start, start
    first, end = _find_value(text, start, len(text), in_list=before in ",;&?")
    if before == _ARG_SEPARATOR:
        stop = found if (found := text.find(_ARG_SEPARATOR, start)) >= 0 else len(text)
        if first == start or stop > end + 1:
            return start, max(end, stop)
    elif opening is not None and before in "\"'" and before not in text[name_start:start]:
        return first, max(end, _find_value(text, opening, len(text))[1])
    return first, end


def _find_by_name(text: str) -> Iterator[Span]:
    """The secrets in `--name value`, `name=value`, `"name": "value"` and the like."""
    position = 0
    while found := _CANDIDATE_NAME.search(text, position):
        name, position = found[0], found.end()
        if not (separator := _NAME_VALUE_SEPARATOR.match(text, position)):
            continue
        start, before = separator.end(), text[found.start() - 1 : found.start()]
        apart = bool(separator["gap"] or separator["comma"])
        is_variable = separator["comma"] and separator["closed"] and name.isupper()
        if apart and (not (name.startswith("-") or is_variable) or _OPTION.match(text, start)):
            continue
        if separator["colon"] and before == "/":  # a path, or a URL's user
            continue
        value = text[slice(*_find_value(text, start, start + _MAX_INSPECTED_CHARS, in_list=True))]
        is_signed_url = before in ("?", "&") and name.lower().endswith(("sig", "signature", "key"))
        if not (is_signed_url or _is_secret(name, value, apart)):
            continue
        yield (span := _find_secret_value(text, found.start(), start))
        position = max(position, span[1])
        # An option may take several, as vLLM's --api-key does.
        while apart and (more := _NEXT_WORD.match(text, position)):
            if not _RANDOM_LOOKING.search(more[1][:_MAX_INSPECTED_CHARS]):
                break
            yield more.span(1)
            position = more.end()


def _find_by_prefix(text: str) -> Iterator[Span]:
    """The secrets in `sshpass -p X`, `Bearer X` and the like."""
    for prefix in _SECRET_PREFIXES:
        position = 0
        while found := prefix.search(text, position):
            option = found.end() - len(found[0].split()[-1].lstrip("\"'"))
            yield (span := _find_secret_value(text, option, found.end()))
            position = max(found.end(), span[1])


def _find_by_format(text: str) -> Iterator[Span]:
    for found in chain.from_iterable(shape.finditer(text) for shape in _SECRET_FORMATS):
        yield from map(found.span, range(1, found.re.groups + 1))


def find_secrets(text: str) -> list[Span]:
    """Where each secret that is not yet masked starts and ends, in order. They may overlap."""
    text = text.replace("\\\n", "  ")  # a line that a script continues
    spans = chain(_find_by_name(text), _find_by_prefix(text), _find_by_format(text))
    return sorted(
        span for span in spans if span[0] < span[1] and not _ALREADY_MASKED.match(text, span[0])
    )


def _mask(text: str, searched: str) -> str:
    """Safe text with no secrets. `searched` has the same characters, but for its white space."""
    parts: list[str] = []
    done = 0
    for start, end in find_secrets(searched):
        if done <= start < MAX_TEXT_CHARS:
            parts += text[done:start], MASK
        if start < max(done, MAX_TEXT_CHARS):
            done = max(done, end)
    parts.append(text[done:MAX_TEXT_CHARS])
    if len(text) > max(done, MAX_TEXT_CHARS):
        parts.append("...")
    return safe_text("".join(parts))


def mask_arguments(arguments: Sequence[str]) -> str:
    """The command line as safe text, with its secrets masked."""
    count = len(arguments)
    while count and not arguments[count - 1]:  # a rewritten title is padded with these
        count -= 1
    text = "\0".join(arguments[:count])[:_MAX_SEARCHED_CHARS]
    return _mask(
        text.replace("\0", " "), text.replace(_ARG_SEPARATOR, " ").replace("\0", _ARG_SEPARATOR)
    )


def _mask_joined(command: str) -> str:
    # safe_text has spelled out the line breaks and tabs of a script.
    searched = command.replace("\\\\n", " \\\n").replace("\\n", " \n").replace("\\t", "  ")
    return _mask(command, searched.replace(_ARG_SEPARATOR, " "))


_mask_cached = lru_cache(4096)(_mask_joined)


def mask_command(command: str) -> str:
    """As `mask_arguments`, for a command line that is already one string, as in a file.

    Each sample of a recording or a host repeats the same ones, so the results are cached.
    """
    if len(command) > MAX_TEXT_CHARS + len("..."):
        return _mask_joined(command[:_MAX_SEARCHED_CHARS])
    return _mask_cached(command)
