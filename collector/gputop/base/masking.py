"""Finds the secrets in a command line, an environment or a line of source, and masks them.

A secret is known by the name it is given, by the program that takes it, or by its own shape.
Any user can write a command line, so every pattern here takes linear time.
Compiling them all takes 5 ms, so each is kept as text and compiled on its first use.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, chain

from gputop.base.text import MAX_TEXT_CHARS, safe_text

TextSpan = tuple[int, int]

MASK = "********"
# Stands between arguments during the search. `\s` matches it, so a pattern finds the same words
# whether they are arguments or part of a script.
_ARG_SEPARATOR = "\x1f"
# Only MAX_TEXT_CHARS characters are ever shown. The rest is searched to see a secret at the cut.
_MAX_SEARCHED_CHARS = 4 * MAX_TEXT_CHARS
_MAX_INSPECTED_CHARS = 200  # characters of a name or a value

_regex: Callable[[str], re.Pattern[str]] = cache(re.compile)

# The words of a name, once it is in snake case.
_PASSWORD_WORDS = (
    "passw(?:or)?d|passphrase|pwd|secret|credential|creds|cookie|authorization|bearer"
    "|webhook(?:_url)?|conn(?:ection)?_?str(?:ing)?"
)
_SECRET_WORD = (  # `token` in hf_token
    rf"(?:(?P<password>{_PASSWORD_WORDS}|(?<![a-z])(?:pw|jwt|dsn))|(?P<token>token|pass|auth)"
    r"|(?P<key>key)|(?<![a-z])(?:pat|sas|sig|signature|salt))(?P<plural>s)?(?![a-z])"
)
_CREDENTIAL_QUALIFIER = (  # `hf` in hf_token
    r"(?:api|(?<![a-z])(?:access|account|admin|app|auth|aws|azure|bot|client|db|encryption|gh"
    r"|github|hf|hub|huggingface|license|master|oauth|openai|private|refresh|security|session"
    r"|signing|subscription|wandb))$"
)
_HARMLESS_QUALIFIER = (  # `eos` in eos_token
    r"(?<![a-z])(?:[be]o[a-z]|pad|padding|unk|sep|cls|class|mask|blank|special|start|stop|end"
    r"|first|last|next|per|max|min|num|new|image|video|audio|placeholder|initializer|modifier"
    r"|trigger|think|prefix|middle|suffix|break"
    r"|prompt|text|input|output|label|metric|sort|cache|public"
    r"|forward|backward|single|one|two|second|multi|low|high|band|by)$"
)
_HARMLESS_SUFFIX = (  # `_file` in token_file
    r"_(?:file|filename|path|dir|url|uri|endpoint|env|var|name|ids?|type|mode|method|stdin)$"
)
_BOOLEAN_FLAG_PREFIX = r"(?:no|use|with|without|enable|disable|ask|require|skip)_"  # no_auth
_WORD_BREAK = r"(?<=[a-z0-9])(?=[A-Z])|[.-]+"  # in apiKey, api-key and api.key

# Values.
_SETTING_OR_FILE = (  # True, /etc/tls.pem
    r"(?i:true|false|none|null)|[\w./~-]*\.(?:pem|key|crt|json|ya?ml|txt|py)"
)
_NUMBER_OR_TAG = r"(?i)-?[\d_.]{1,12}(?:e-?\d+|[kmbt])?|<.*>|\[[A-Z]+\]"  # 10B, </s>, [PAD]
_FIELD_NAME = r"[a-z_./]{1,32}\d{0,2}"  # data.source
_RANDOM_LOOKING = (  # 0e9e39f249a16976, or a UUID
    r"(?i)(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[\da-f]{8}(?:-[\da-f]{4}){3}-"
)
_ALREADY_MASKED = r"\*{8}|\*+(?:\.\.\.)?$"  # ********, or ***... at the cut

# How a name and its value are written, in a shell, in Python, in JSON or in a URL.
_QUOTE = r"""(?:'(?:"'"'){4}|'"'"'|'\\''|\\{0,7}(?:"{3}|'{3}|["']))"""  # ", \" or '"'"'
_CANDIDATE_NAME = (  # --hf-token, but also --max-tokens
    r"(?i)(?<![\w.-])(?=[\w.-]{0,100}?"
    r"(?:pa[st]|pw|key|token|secret|auth|cred|cookie|bearer|webhook|conn|sig|sa[sl]|jwt|dsn))"
    r"[\w.-]+"
)
_NAME_VALUE_SEPARATOR = (  # in a=b, "a": "b", ("a", "b") and --a b
    rf"(?P<closed>{_QUOTE}\]?)?(?:=|\s+=(?!=)\s*|(?P<colon>\s*:(?!:|//)\s*)"
    rf"|(?P<comma>,\s*(?={_QUOTE}))|(?P<gap>\s+))"
)
_OPTION = r"(?:--[A-Za-z][\w.-]*|-[a-z_-]+|-[A-Z]|[|&;<>]+)(?![^\s=])"  # --verbose, -v, &&
_QUOTED = (  # "a b"
    rf"(?s)[bfr]?(?P<quote>{_QUOTE})"
    r"""(?:(?!(?P=quote))(?:\\'"'"'|\\.|[^\\]))*(?:(?P=quote)|\\?\Z)"""
    r"""(?:(?:"'"|\\')'[^']*')*\w*"""  # a shell joins the pieces of 'it'"'"'s' into one word
)
_BRACKETED = r"(?:\[[^\]]{0,1000}\]|\{[^}]{0,1000}\}|\([^)]{0,1000}\))[^\s,;]*"  # ["a", "b"]
_UNQUOTED = r"""(?:\\.|(?!,\\*["'])\S)*"""  # a\ b
_UNQUOTED_IN_LIST = r"""(?:\\.|(?![,;&][\w.-]+=|,\\*["'])\S)*"""  # `a` in a,dtype=half
_TRAILING_PUNCTUATION = "\"'\\,;)]}"
_NEXT_WORD = r"\s+([A-Za-z0-9][\w-]*)(?!\S)"  # `b` in --api-key a b
_WORD_CHAR = r"[\w.+=/@~-]"
_SHELL_C_OPTION = r"\s-[a-z]*c\s*$"  # bash -lc

# The keys of the next two tables are patterns. Each value is text that every match contains, so
# the pattern need not be compiled or run without it.

# What stands before a secret that has no name.
_SKIPPED_ARGS = r"""(?:\s+[^\s;&|]+){0,24}?\s+["']?"""  # those between a program and its option
_SECRET_PREFIXES = {
    r"\b[Bb]earer\s+(?!-)": "earer",
    r"""\bsshpass(?:\s+-v)?\s+["']?-p\s*""": "sshpass",
    # wandb login --relogin SECRET
    r"\b(?:wandb|swanlab)\s+login(?:\s+--host\s+\S+|\s+-[\w-]+(?:=\S+)?){0,8}\s+"
    r"(?![-;&|<>])": "login",
    rf"\bcurl{_SKIPPED_ARGS}(?:-[sSfLkvi]*[uU]\s*|--(?:proxy-)?user[\s=]+)": "curl",
    # -u ana:SECRET, with any program. Not a URL, a host and its port, or two ids.
    r"""(?<![\w-])(?:-[uU]|--(?:proxy-)?user)[\s=]+"""
    r"""(?=["']?[\w.@-]{1,100}:(?!//|\d+(?![^\s/])))""": ":",
    # docker login -u ana -p SECRET
    rf"\b(?:docker|podman|buildah|skopeo|oras|registry|az|oc)\s+login{_SKIPPED_ARGS}-p\s*": "login",
    rf"\b(?:mysql|mysqldump|mariadb){_SKIPPED_ARGS}-p(?=\S)": "-p",  # mysql -h db -pSECRET
    rf"\bredis-cli{_SKIPPED_ARGS}-a\s+": "redis-cli",
    r"\b(?:aws_secret_access_key|aws_session_token|add-authtoken)\s+(?![=:-])": "",
}
# Secrets that their own shape gives away. The groups are the secrets.
_URL_PASSWORD = r"""((?:(?!://)[^\s@"])+(?:@[^\s/@"',]*(?=@))*)@(?!sha256:)"""
_SECRET_FORMATS = {
    # hf_..., sk-..., AKIA..., a JWT
    r"(?<![A-Za-z0-9])((?:hf_|api_org_|gh[pousr]_|gsk_|r8_|npm_)[A-Za-z0-9]{20,}"
    r"|(?:sk-|[sr]k_live_|github_pat_|glpat-|xox[a-z]-|xapp-|nvapi-|xai-|wandb_v1_|pypi-AgE"
    r"|dckr_pat_|AIza)[\w-]{16,}|ya29\.[\w.-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{12,}|dapi[0-9a-f]{32}"
    r"|(?<![_-])eyJ[\w-]{8,}\.[\w.-]{8,})": "",
    r"(?s)-----BEGIN[A-Z\s]{1,30}KEY[A-Z\s]{0,8}-----(.*?)(?:-----END|\Z)": "-----BEGIN",
    # redis://ana:SECRET@db
    rf"""://(?:([\w%.~+=-]{{20,}})|[^\s/:"'\[]*):(?!\d{{1,5}}/){_URL_PASSWORD}""": "@",
    r"://(?:(?<=http://)|(?<=https://))([\w%.~+=-]+):?@": "@",  # https://SECRET@example.com
    r"""(?<![^\s="'])[\w.-]+:([^\s/@"]{1,200})@(?!sha256:)\w""": "@",  # ana:SECRET@proxy
    # https://hooks.slack.com/services/SECRET
    r"(?:://hooks\.[\w.-]+/\w+|/webhook(?:s|b2)?)/([\w/@-]{3,})": "hook",
    # Authorization: Basic SECRET
    r"(?i)(?:authorization|cookie):\s*(?:(?:basic|bearer|token)\s+)?"
    r"""((?:;\x1f|(?! -)[^"'\\\x1f\n])+)""": ":",
}

# For environment variables. These are wider than the rules above, since a user can reveal a value.
_SECRET_VARIABLE_NAME = (  # SSH_KEY, SENTRY_DSN, MYSQL_PWD
    r"(?i)SECRET|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|COOKIE|WEBHOOK|SIGNATURE|CONN(ECTION)?_?STR"
    r"|API.?KEY|_HEADERS|(TOKEN|KEYS?|AUTH|AUTHORIZATION|BEARER|PASS)(?![A-Z])"
    r"|(?<![A-Z])(PAT|PW|DSN|JWT|SAS|SALT)(?![A-Z])|(?<!^)(?<!^OLD)PWD"
)
_SECRET_VARIABLE_VALUE = (  # ssh://ana@host, key=a, --api-key a, hf_...
    r"(?i)://[^/\s]*@|://[^/\s:]*:\S*@|-----BEGIN|\bBearer \S|Authorization:|hooks\.|/webhook"
    r"|(token|key|secret|passw(or)?d|pwd|sig|signature)[\"']?\s*[=:]"
    r"|--[\w-]{0,40}(token|key|secret|password) |(^|\s)(-u|--user) \S+:"
    r"|\b(hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|nvapi-|AKIA|ASIA|AIza|eyJ)[\w-]{12}"
)

# For Python and C++.
_SOURCE_TOKEN = (
    r"""(?s)(?<!\w)(?P<prefix>(?i:[bfrtul8]{0,3}))(?P<quote>"{3}|'{3}|["'])"""
    r"(?P<string>(?:\\.?|(?!(?P=quote))[^\\])*)(?:(?P=quote)|\Z)"
    r"|(?P<number>(?<![.'])\d[\w.']*(?=\s*(?:[,;)\]}#]|/[/*]|\Z)))"
    r"|(?P<word>\w+)|[=!<>:+]=|::|\S"
)
_CHARACTER = r"(?s)\\?."  # of a string
_UNESCAPED = {"\\n": "\n", "\\t": " ", _ARG_SEPARATOR: " "}
_COMMENT_START = r"#|/\*|//(?!\s*[\w.]+[,)\]])"  # but not the division in f(n // 2, key=key)
_BETWEEN_ARGUMENTS = r"\s*,\s*"
_VARIABLE_NAME = r"[A-Z]+(?:_[A-Z\d]+)+"  # HF_TOKEN
_PLACEHOLDER = r"\{[\w.]+\}"  # in an f-string
_MAX_PASSES = 4  # a mask that covers a quote in a comment changes how the rest reads
_MAX_NAMES = 3  # that one value is judged by, as in a = b = "c"


def _is_secret(name: str, value: str, may_be_switch: bool) -> bool:
    """Judge a value by its name and, where that leaves doubt, by how the value looks."""
    words = _regex(_WORD_BREAK).sub("_", name[-_MAX_INSPECTED_CHARS:]).lower().strip("_0123456789")
    if not value or _regex(_HARMLESS_SUFFIX).search(words) or name in ("PWD", "OLDPWD"):
        return False
    for word in _regex(_SECRET_WORD).finditer(words):
        before, after = words[: word.start()].rstrip("_"), words[word.end() :]
        is_password = word[0].startswith(("passw", "passp", "pw"))  # which may look like anything
        if _regex(_SETTING_OR_FILE).fullmatch(value) and not is_password:
            continue
        if _regex(_RANDOM_LOOKING).search(value) and not (after and "/" in value):
            return True
        if may_be_switch and _regex(_BOOLEAN_FLAG_PREFIX).match(words):
            continue
        is_number = _regex(_NUMBER_OR_TAG).fullmatch(value)
        if word["password"] or _regex(_CREDENTIAL_QUALIFIER).search(before):
            secret = not (after and is_number)
        elif after or word["plural"] or _regex(_HARMLESS_QUALIFIER).search(before):
            secret = False
        elif not before and (word["token"] or word["key"]):
            secret = not (len(value) == 1 and value.isdigit())
        elif word["token"] or name.isupper():
            secret = not is_number
        else:  # as a rule a field of the data, as in --chosen-key chosen
            secret = not (is_number or _regex(_FIELD_NAME).fullmatch(value))
        if secret:
            return True
    return False


def _find_value(text: str, start: int, limit: int, in_list: bool = False) -> TextSpan:
    """Find the value that starts here, without its quotes or the punctuation after it."""
    if quoted := _regex(_QUOTED).match(text, start, limit):
        inside = quoted.end("quote")
        return inside, inside + len(text[inside : quoted.end()].removesuffix(quoted["quote"]))
    if bracketed := _regex(_BRACKETED).match(text, start, limit):
        return bracketed.span()
    bare = _regex(_UNQUOTED_IN_LIST if in_list else _UNQUOTED).match(text, start, limit)
    return start, start + len(bare[0].rstrip(_TRAILING_PUNCTUATION) if bare else "")


def _find_opening_delimiter(text: str, name_start: int) -> int | None:
    """Find the character before a name's word. Return None if that word begins a script."""
    opening = name_start - 1
    lowest = max(0, name_start - _MAX_INSPECTED_CHARS)
    while opening > lowest and _regex(_WORD_CHAR).match(text, opening):
        opening -= 1
    is_script = opening < 0 or _regex(_SHELL_C_OPTION).search(text, max(0, opening - 16), opening)
    return None if is_script else opening


def _find_secret_value(text: str, name_start: int, start: int) -> TextSpan:
    """Find the value that starts here, up to the end of any argument or quotes around it."""
    opening: int | None = start - 1
    if text[start - 1] != _ARG_SEPARATOR:
        opening = _find_opening_delimiter(text, name_start)
    before = " " if opening is None else text[opening]
    if _regex(_ALREADY_MASKED).match(text, start):
        return start, start
    first, end = _find_value(text, start, len(text), in_list=before in ",;&?")
    if before == _ARG_SEPARATOR:
        stop = found if (found := text.find(_ARG_SEPARATOR, start)) >= 0 else len(text)
        if first == start or stop > end + 1:
            return start, max(end, stop)
    elif opening is not None and before in "\"'" and before not in text[name_start:start]:
        return first, max(end, _find_value(text, opening, len(text))[1])
    return first, end


def _find_by_name(text: str) -> Iterator[TextSpan]:
    """Find the secrets in `--name value`, `name=value`, `"name": "value"` and the like."""
    position = 0
    while found := _regex(_CANDIDATE_NAME).search(text, position):
        name, position = found[0], found.end()
        if not (separator := _regex(_NAME_VALUE_SEPARATOR).match(text, position)):
            continue
        start = separator.end()
        before = text[found.start() - 1 : found.start()]
        is_separate = bool(separator["gap"] or separator["comma"])
        is_variable = separator["comma"] and separator["closed"] and name.isupper()
        takes_value = name.startswith("-") or is_variable
        if is_separate and (not takes_value or _regex(_OPTION).match(text, start)):
            continue
        if separator["colon"] and before == "/":  # a path, or a URL's user
            continue
        value = text[slice(*_find_value(text, start, start + _MAX_INSPECTED_CHARS, in_list=True))]
        is_signed_url = before in ("?", "&") and name.lower().endswith(("sig", "signature", "key"))
        if not (is_signed_url or _is_secret(name, value, is_separate)):
            continue
        yield (span := _find_secret_value(text, found.start(), start))
        position = max(position, span[1])
        # An option may take several, as vLLM's --api-key does.
        while is_separate and (more := _regex(_NEXT_WORD).match(text, position)):
            if not _regex(_RANDOM_LOOKING).search(more[1][:_MAX_INSPECTED_CHARS]):
                break
            yield more.span(1)
            position = more.end()


def _find_by_prefix(text: str) -> Iterator[TextSpan]:
    """Find the secrets in `sshpass -p X`, `Bearer X` and the like."""
    for prefix, required in _SECRET_PREFIXES.items():
        if required not in text:
            continue
        position = 0
        while found := _regex(prefix).search(text, position):
            option = found.end() - len(found[0].split()[-1].lstrip("\"'"))
            yield (span := _find_secret_value(text, option, found.end()))
            position = max(found.end(), span[1])


def _find_by_format(text: str) -> Iterator[TextSpan]:
    for pattern, required in _SECRET_FORMATS.items():
        if required in text:
            for found in _regex(pattern).finditer(text):
                yield from map(found.span, range(1, found.re.groups + 1))


def find_secrets(text: str) -> list[TextSpan]:
    """Return the spans of the secrets that are not yet masked, in order. They may overlap."""
    text = text.replace("\\\n", "  ")  # a line that a script continues
    spans = chain(_find_by_name(text), _find_by_prefix(text), _find_by_format(text))
    is_masked = _regex(_ALREADY_MASKED).match
    return sorted(span for span in spans if span[0] < span[1] and not is_masked(text, span[0]))


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether an environment variable's name or value looks secret."""
    if not value:
        return False
    # TOKENS is a count in MAX_TOKENS=512, and otherwise several secrets.
    singular = name if value.isdecimal() else name.upper().replace("TOKENS", "TOKEN")
    return bool(
        _regex(_SECRET_VARIABLE_NAME).search(singular)
        or _regex(_SECRET_VARIABLE_VALUE).search(value[:MAX_TEXT_CHARS])
        or find_secrets(f"{name}={value[: 2 * MAX_TEXT_CHARS]}")
    )


def _mask(text: str, secrets: Iterable[TextSpan]) -> str:
    """Mask these spans, which are in order, and return safe text."""
    parts: list[str] = []
    masked_to = 0
    for start, end in secrets:
        if masked_to <= start < MAX_TEXT_CHARS:
            parts += text[masked_to:start], MASK
        if start < max(masked_to, MAX_TEXT_CHARS):
            masked_to = max(masked_to, end)
    parts.append(text[masked_to:MAX_TEXT_CHARS])
    if len(text) > max(masked_to, MAX_TEXT_CHARS):
        parts.append("...")
    return safe_text("".join(parts))


def mask_arguments(arguments: Sequence[str]) -> str:
    """Return the command line as safe text, with its secrets masked."""
    count = len(arguments)
    while count and not arguments[count - 1]:  # a rewritten title is padded with these
        count -= 1
    text = "\0".join(arguments[:count])[:_MAX_SEARCHED_CHARS]
    searched = text.replace(_ARG_SEPARATOR, " ").replace("\0", _ARG_SEPARATOR)
    return _mask(text.replace("\0", " "), find_secrets(searched))


def _restore_white_space(text: str) -> str:
    """Put back the line breaks and tabs that are spelled out, and keep every position."""
    restored = text.replace("\\\\n", " \\\n").replace("\\n", " \n").replace("\\t", "  ")
    return restored.replace(_ARG_SEPARATOR, " ")


def _mask_joined(command: str) -> str:
    return _mask(command, find_secrets(_restore_white_space(command)))


_mask_cached = lru_cache(4096)(_mask_joined)


def mask_command(command: str) -> str:
    """Mask a command line that is already one string, as in a file.

    Each sample of a recording or a host repeats the same ones, so the results are cached.
    """
    if len(command) > MAX_TEXT_CHARS + len("..."):
        return _mask_joined(command[:_MAX_SEARCHED_CHARS])
    return _mask_cached(command)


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
    if value == name or _regex(_VARIABLE_NAME).fullmatch(value):
        return False
    is_credential = "secret" in name.lower() or _is_secret(name, "1", False)
    return _is_secret(name, value, False) and bool(
        is_credential or _regex(_RANDOM_LOOKING).search(value)
    )


def _find_named_literals(tokens: Sequence[re.Match[str]]) -> Iterator[TextSpan]:
    """Find the strings and numbers that code gives to a secret's name."""
    brackets = [_Bracket()]
    for previous, token in zip((None, *tokens), tokens, strict=False):
        inner, text, before = brackets[-1], token[0], previous[0] if previous else ""
        if token["quote"] or (token["number"] and before in ("=", ":")):
            kind = "string" if token["quote"] else "number"
            value = token[kind][:_MAX_INSPECTED_CHARS]
            distant = (*inner.distant, inner.last) if token["quote"] else ()
            if any(_is_secret(name, value, False) for name in inner.names) or any(
                _is_distant_secret(name, value) for name in distant
            ):
                yield token.span(kind)
            elif _regex(r"[\w.-]+").fullmatch(value):
                inner.last = value
                if before == "(":  # getenv("HF_TOKEN", "a")
                    inner.distant += (value,)
        elif token["word"] and text not in ("or", "else"):
            inner.last = text[-_MAX_INSPECTED_CHARS:]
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
    spelled = [_regex(_CHARACTER).findall(string["string"]) for string in strings]
    searched = _ARG_SEPARATOR.join(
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
            if not ("f" in string["prefix"] and _regex(_PLACEHOLDER).fullmatch(line, start, end)):
                yield start, end
        offset += len(characters) + 1


def _find_in_strings(line: str, tokens: Sequence[re.Match[str]]) -> Iterator[TextSpan]:
    """Find the secrets within strings. Those with only commas between are one command line."""
    commands: list[list[re.Match[str]]] = []
    end = 0
    for token in (token for token in tokens if token["quote"]):
        if not commands or not _regex(_BETWEEN_ARGUMENTS).fullmatch(line, end, token.start()):
            commands.append([])
        commands[-1].append(token)
        end = token.end()
    for strings in commands:
        yield from _find_in_arguments(line, strings)


def _find_in_comment(line: str, tokens: Sequence[re.Match[str]]) -> Iterator[TextSpan]:
    starts = (
        token.start() for token in tokens if _regex(_COMMENT_START).match(line, token.start())
    )
    first = next(starts, len(line))
    for start, end in find_secrets(_restore_white_space(line[first:])):
        yield first + start, first + end


def _mask_line(line: str) -> str:
    tokens = list(_regex(_SOURCE_TOKEN).finditer(line))
    spans = chain(
        _find_named_literals(tokens), _find_in_strings(line, tokens), _find_in_comment(line, tokens)
    )
    return _mask(line, sorted(span for span in spans if span[0] < span[1]))


def mask_source(line: str) -> str:
    """Return a line of Python or C++ as safe text, with the secrets that it spells out masked.

    Those are in its strings, its comment or a bare number. An expression is never one.
    """
    for _ in range(_MAX_PASSES):
        line, before = _mask_line(line[:_MAX_SEARCHED_CHARS]), line
        if line == before:
            break
    return line
