"""Other spellings of a name: short ones for people, and a normalised one for comparing."""

import re
from functools import lru_cache

from gputop.kernels.kinds import NameKind, has_kind
from gputop.kernels.mangling import demangle_name, strip_kd_suffix

_STEP_NUMBER = re.compile(r"(?<=ProfilerStep)#\d+$")
_NOISE = re.compile(r"\(anonymous namespace\)::|<unnamed>::|\[abi:\w+\]")
# Its conditions may hold a bare < or >, so its brackets cannot be counted.
_TEMPLATE_RETURN_TYPE = re.compile(
    r"(?!void )(?:[\w: ]{1,60}<.*?>(?:::type)?|decltype ?\(.*?\)) (?!const\b)(?=[\w:]{1,200}[<(])"
)
_BRACKET = re.compile(r"([()<>])")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*")
_NUMBERED_KERNEL = re.compile(r"(triton_\w+|\w*fusion|gemm_fusion_dot\w*|wrapped_\w+)[_.]\d+")
_WORD = re.compile(r"[A-Za-z0-9]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_MAX_WORDS_CHARS = 2000
# Kernels that only carry an operation, which is named among their template arguments.
_WRAPPER_KERNEL = re.compile(r"\w*elementwise_kernel\w*|reduce_kernel|multi_tensor_apply_kernel")
_NAMELESS_KERNEL = re.compile(r"device_kernel|[Kk]ernel\d*|kentry")
_VAGUE_NAMESPACES = "detail", "device", "impl", "internal", "kernel", "native"
_BOILERPLATE_ARG = re.compile(
    r"gpu_\w*kernel\w*|[AB]?UnaryFunctor|BinaryFunctor|ReduceOp|func_wrapper_t|operator|lambda\d*"
    r"|enable_\w+|type|TensorIterator\w*|\w*TensorList\w*Metadata|BFloat16|Half|complex|[Aa]rray"
    r"|type_specialized_\w+|apply|instance"
    r"|void|bool|char|short|int|long|float|double|unsigned|signed|const|true|false|__\w+"
)


def readable_name(name: str) -> str:
    """Return a name demangled, and without a computed return type or anonymous namespaces."""
    name = _NOISE.sub("", demangle_name(strip_kd_suffix(name) or name))
    return name[found.end() :] if (found := _TEMPLATE_RETURN_TYPE.match(name)) else name


def _split_template(name: str) -> tuple[str, str]:
    """Return the function's name with its namespaces, and its template arguments."""
    depth, parentheses, outside, inside = 0, 0, "", ""
    for piece in _BRACKET.split(name):
        if piece == "(" and depth == 0:
            break
        parentheses += (piece == "(") - (piece == ")")
        depth += piece == "<" and parentheses <= 0
        if depth:
            inside += piece
        else:
            outside += piece
            inside = "" if " " in piece or ":" in piece else inside
        depth = max(0, depth - (piece == ">" and parentheses <= 0))
    return outside.strip().rpartition(" ")[2], inside


@lru_cache(maxsize=16384)
def short_name(name: str) -> str:
    """Drop the return type, namespaces and arguments, but keep the operation that is done."""
    if not name or name.startswith(("Memcpy ", "Memset")):
        return name or "(unnamed)"
    name = readable_name(name) or name
    qualified, arguments = _split_template(name)
    namespaces, _, function = qualified.rpartition("::")
    if not function or ("(" not in name and "<" not in name and "::" not in name):
        return name
    is_nameless = _NAMELESS_KERNEL.fullmatch(function)
    _, is_nested, namespace = namespaces.rpartition("::")
    if is_nameless and is_nested and namespace not in _VAGUE_NAMESPACES:
        return f"{namespace}::{function}"  # such as internal::gemvx::kernel
    if is_nameless or _WRAPPER_KERNEL.fullmatch(function):
        words = (word.rpartition("::")[2] for word in _IDENTIFIER.findall(arguments))
        for word in words:
            if len(word) > 2 and not _BOILERPLATE_ARG.fullmatch(word):
                return word if is_nameless else f"{function}<{word}>"
    return function


def shortest_name(name: str) -> str:
    """Return only the most telling part of the short name, for a narrow cell."""
    short = short_name(name)
    if short.endswith(">") and "<" in short:
        return short.partition("<")[2][:-1].removeprefix("CUDAFunctor").removeprefix("_") or short
    return copy[1] if (copy := re.match(r"Memcpy (\w+)", short)) else short


def short_operator_name(name: str) -> str:
    """Drop the prefix that PyTorch gives to all its operators, or to all its backward ones."""
    return name.removeprefix("aten::").removeprefix("autograd::engine::evaluate_function: ")


def strip_step_number(name: str) -> str:
    """Turn "ProfilerStep#7" into "ProfilerStep", so that all steps have one name."""
    return _STEP_NUMBER.sub("", name)


def _strip_parameters(name: str) -> str:
    if name.endswith(")") and not has_kind(name, NameKind.MEMCPY):
        depth = 0
        for position in reversed(range(len(name))):
            depth += (name[position] == ")") - (name[position] == "(")
            if not depth:
                return name[:position]
    return name


def strip_kernel_number(name: str) -> str:
    """Drop the number that a compiler gives to each kernel that it generates."""
    return found[1] if (found := _NUMBERED_KERNEL.fullmatch(name)) else name


def normalise_name(name: str) -> str:
    """Return the words of a name on which all demanglers agree. They differ on its parameters."""
    name = demangle_name(name)
    name = re.sub(r"'lambda(\d{0,4})'", lambda m: f"lambda#{int(m[1] or -1) + 2}", name)
    name = re.sub(r"lambda#(\d+)(\([^()]*\))", r"lambda\2#\1", name)
    return " ".join(word for word in re.findall(r"\w+", _strip_parameters(name)) if word != "void")


def fused_operators(name: str) -> str | None:
    """Return the operators that torch.compile has put in a kernel's name, such as "add_mul"."""
    found = re.fullmatch(r"triton_[a-z]{3}_fused_(\w+?)_\d+", name)
    return found[1].strip("_") if found else None


@lru_cache(maxsize=16384)
def split_words(name: str) -> str:
    """Return a name's words in lower case with spaces between, and without its parameters.

    `FusedAdam<c10::BFloat16>(float*)` gives "fused adam c10 bfloat16".
    """
    name = _strip_parameters(demangle_name(strip_kd_suffix(name) or name))[:_MAX_WORDS_CHARS]
    return " ".join(_WORD.findall(_CAMEL_HUMP.sub(" ", name))).lower().removeprefix("void ")
