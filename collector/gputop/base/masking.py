"""Finds the secrets in a command line or an environment, and masks them.

A secret is known by the name it is given, by the program that takes it, or by its own shape.
Any user can write a command line, so every pattern here takes linear time.
Compiling them all takes 5 ms, so each is kept as text and compiled on its first use.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain

from gputop.base.text import MAX_TEXT_CHARS, safe_text

TextSpan = tuple[int, int]

MASK = "********"
# Stands between arguments during the search. `\s` matches it, so a pattern finds the same words
# whether they are arguments or part of a script.
ARG_SEPARATOR = "\x1f"
# Only MAX_TEXT_CHARS characters are ever shown. The rest is searched to see a secret at the cut.
MAX_SEARCHED_CHARS = 4 * MAX_TEXT_CHARS
MAX_INSPECTED_CHARS = 200  # characters of a name or a value

compile_once: Callable[[str], re.Pattern[str]] = cache(re.compile)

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
RANDOM_LOOKING = (  # 0e9e39f249a16976, or a UUID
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


def is_secret(name: str, value: str, may_be_switch: bool) -> bool:
    """Judge a value by its name and, where that leaves doubt, by how the value looks."""
    words = (
        compile_once(_WORD_BREAK).sub("_", name[-MAX_INSPECTED_CHARS:]).lower().strip("_0123456789")
    )
    if not value or compile_once(_HARMLESS_SUFFIX).search(words) or name in ("PWD", "OLDPWD"):
        return False
    for word in compile_once(_SECRET_WORD).finditer(words):
        before, after = words[: word.start()].rstrip("_"), words[word.end() :]
        is_password = word[0].startswith(("passw", "passp", "pw"))  # which may look like anything
        if compile_once(_SETTING_OR_FILE).fullmatch(value) and not is_password:
            continue
        if compile_once(RANDOM_LOOKING).search(value) and not (after and "/" in value):
            return True
        if may_be_switch and compile_once(_BOOLEAN_FLAG_PREFIX).match(words):
            continue
        is_number = compile_once(_NUMBER_OR_TAG).fullmatch(value)
        if word["password"] or compile_once(_CREDENTIAL_QUALIFIER).search(before):
            secret = not (after and is_number)
        elif after or word["plural"] or compile_once(_HARMLESS_QUALIFIER).search(before):
            secret = False
        elif not before and (word["token"] or word["key"]):
            secret = not (len(value) == 1 and value.isdigit())
        elif word["token"] or name.isupper():
            secret = not is_number
        else:  # as a rule a field of the data, as in --chosen-key chosen
            secret = not (is_number or compile_once(_FIELD_NAME).fullmatch(value))
        if secret:
            return True
    return False


def _find_value(text: str, start: int, limit: int, in_list: bool = False) -> TextSpan:
    """Find the value that starts here, without its quotes or the punctuation after it."""
    if quoted := compile_once(_QUOTED).match(text, start, limit):
        inside = quoted.end("quote")
        return inside, inside + len(text[inside : quoted.end()].removesuffix(quoted["quote"]))
    if bracketed := compile_once(_BRACKETED).match(text, start, limit):
        return bracketed.span()
    bare = compile_once(_UNQUOTED_IN_LIST if in_list else _UNQUOTED).match(text, start, limit)
    return start, start + len(bare[0].rstrip(_TRAILING_PUNCTUATION) if bare else "")


def _find_opening_delimiter(text: str, name_start: int) -> int | None:
    """Find the character before a name's word. Return None if that word begins a script."""
    opening = name_start - 1
    lowest = max(0, name_start - MAX_INSPECTED_CHARS)
    while opening > lowest and compile_once(_WORD_CHAR).match(text, opening):
        opening -= 1
    is_script = opening < 0 or compile_once(_SHELL_C_OPTION).search(
        text, max(0, opening - 16), opening
    )
    return None if is_script else opening


def _find_secret_value(text: str, name_start: int, start: int) -> TextSpan:
    """Find the value that starts here, up to the end of any argument or quotes around it."""
    opening: int | None = start - 1
    if text[start - 1] != ARG_SEPARATOR:
        opening = _find_opening_delimiter(text, name_start)
    before = " " if opening is None else text[opening]
    if compile_once(_ALREADY_MASKED).match(text, start):
        return start, start
    first, end = _find_value(text, start, len(text), in_list=before in ",;&?")
    if before == ARG_SEPARATOR:
        stop = found if (found := text.find(ARG_SEPARATOR, start)) >= 0 else len(text)
        if first == start or stop > end + 1:
            return start, max(end, stop)
    elif opening is not None and before in "\"'" and before not in text[name_start:start]:
        return first, max(end, _find_value(text, opening, len(text))[1])
    return first, end


def _find_by_name(text: str) -> Iterator[TextSpan]:
    """Find the secrets in `--name value`, `name=value`, `"name": "value"` and the like."""
    position = 0
    while found := compile_once(_CANDIDATE_NAME).search(text, position):
        name, position = found[0], found.end()
        if not (separator := compile_once(_NAME_VALUE_SEPARATOR).match(text, position)):
            continue
        start = separator.end()
        before = text[found.start() - 1 : found.start()]
        is_separate = bool(separator["gap"] or separator["comma"])
        is_variable = separator["comma"] and separator["closed"] and name.isupper()
        takes_value = name.startswith("-") or is_variable
        if is_separate and (not takes_value or compile_once(_OPTION).match(text, start)):
            continue
        if separator["colon"] and before == "/":  # a path, or a URL's user
            continue
        value = text[slice(*_find_value(text, start, start + MAX_INSPECTED_CHARS, in_list=True))]
        is_signed_url = before in ("?", "&") and name.lower().endswith(("sig", "signature", "key"))
        if not (is_signed_url or is_secret(name, value, is_separate)):
            continue
        yield (span := _find_secret_value(text, found.start(), start))
        position = max(position, span[1])
        # An option may take several, as vLLM's --api-key does.
        while is_separate and (more := compile_once(_NEXT_WORD).match(text, position)):
            if not compile_once(RANDOM_LOOKING).search(more[1][:MAX_INSPECTED_CHARS]):
                break
            yield more.span(1)
            position = more.end()


def _find_by_prefix(text: str) -> Iterator[TextSpan]:
    """Find the secrets in `sshpass -p X`, `Bearer X` and the like."""
    for prefix, required in _SECRET_PREFIXES.items():
        if required not in text:
            continue
        position = 0
        while found := compile_once(prefix).search(text, position):
            option = found.end() - len(found[0].split()[-1].lstrip("\"'"))
            yield (span := _find_secret_value(text, option, found.end()))
            position = max(found.end(), span[1])


def _find_by_format(text: str) -> Iterator[TextSpan]:
    for pattern, required in _SECRET_FORMATS.items():
        if required in text:
            for found in compile_once(pattern).finditer(text):
                yield from map(found.span, range(1, found.re.groups + 1))


def find_secrets(text: str) -> list[TextSpan]:
    """Return the spans of the secrets that are not yet masked, in order. They may overlap."""
    text = text.replace("\\\n", "  ")  # a line that a script continues
    spans = chain(_find_by_name(text), _find_by_prefix(text), _find_by_format(text))
    is_masked = compile_once(_ALREADY_MASKED).match
    return sorted(span for span in spans if span[0] < span[1] and not is_masked(text, span[0]))


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether an environment variable's name or value looks secret."""
    if not value:
        return False
    # TOKENS is a count in MAX_TOKENS=512, and otherwise several secrets.
    singular = name if value.isdecimal() else name.upper().replace("TOKENS", "TOKEN")
    return bool(
        compile_once(_SECRET_VARIABLE_NAME).search(singular)
        or compile_once(_SECRET_VARIABLE_VALUE).search(value[:MAX_TEXT_CHARS])
        or find_secrets(f"{name}={value[: 2 * MAX_TEXT_CHARS]}")
    )


def mask_spans(text: str, secrets: Iterable[TextSpan]) -> str:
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
    text = "\0".join(arguments[:count])[:MAX_SEARCHED_CHARS]
    searched = text.replace(ARG_SEPARATOR, " ").replace("\0", ARG_SEPARATOR)
    return mask_spans(text.replace("\0", " "), find_secrets(searched))


def restore_white_space(text: str) -> str:
    """Put back the line breaks and tabs that are spelled out, and keep every position."""
    restored = text.replace("\\\\n", " \\\n").replace("\\n", " \n").replace("\\t", "  ")
    return restored.replace(ARG_SEPARATOR, " ")


def _mask_joined(command: str) -> str:
    return mask_spans(command, find_secrets(restore_white_space(command)))


_mask_cached = lru_cache(4096)(_mask_joined)


def mask_command(command: str) -> str:
    """Mask a command line that is already one string, as in a file.

    Each sample of a recording or a host repeats the same ones, so the results are cached.
    """
    if len(command) > MAX_TEXT_CHARS + len("..."):
        return _mask_joined(command[:MAX_SEARCHED_CHARS])
    return _mask_cached(command)
