"""Turns dynolog's daemon flags, in gflags syntax, into those of `gputop serve`."""

import re
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from gputop.cli.options.common import UsageError
from gputop.linux.files import FileTooLargeError, read_text

_DEFAULT_DYNO_PORT = 1778
_DEFAULT_PROMETHEUS_HOST = "127.0.0.1"
_DEFAULT_PROMETHEUS_PORT = 8080
_BOOL_FLAGS = ("enable_ipc_monitor", "enable_gpu_monitor", "use_JSON", "use_prometheus")
_HOST_INTERVAL_FLAG = "kernel_monitor_reporting_interval_s"
_GPU_INTERVAL_FLAG = "dcgm_reporting_interval_s"
_DEFAULT_INTERVALS_S = {_HOST_INTERVAL_FLAG: 60, _GPU_INTERVAL_FLAG: 10}
_IGNORED_INTERVAL_FLAGS = ("perf_monitor_reporting_interval_s", "tpu_reporting_interval_s")
_INTERVAL_FLAGS = (*_DEFAULT_INTERVALS_S, *_IGNORED_INTERVAL_FLAGS)
_VALUE_FLAGS = ("port", "dcgm_lib_path", "flagfile", "prometheus_address", "prometheus_port")
_TRUE_WORDS = ("1", "t", "true", "y", "yes")
_FALSE_WORDS = ("0", "f", "false", "n", "no")
_MAX_FLAGFILE_BYTES = 64 << 10
_MAX_FLAGFILE_DEPTH = 8
_NO_SINK_ADVICE = (
    "gputop has no such sink. Send the lines of --use_JSON, or of gputop --json, to it"
)
# What to do in place of the flags that match each pattern.
UNSUPPORTED_FLAGS = {
    r"dcgm_standalone_address": "use --dcgm HOST:PORT",
    r"dcgm_major_version": "leave it out; gputop works with DCGM 3 and 4 as it finds them",
    r"dcgm_fields": "leave it out; gputop reads every figure that the GPU has",
    r"enable_perf_monitor": "gputop reads no CPU counters. Use perf stat -a",
    r"enable_tpu_monitor|tpu_\w+": "gputop watches no TPU. Keep dynolog for that, on another port",
    r"prometheus_\w+": "use --prometheus HOST:PORT",
    r"use_(otlp|otel\w*|fbrelay|ODS|scuba)|(otlp|otel|fbrelay)_\w+": _NO_SINK_ADVICE,
    r"access_token|certificate_path|category_id|ods_entity_prefix|scribe_category": _NO_SINK_ADVICE,
    r"filter_nic_interfaces|allow_interface_prefixes": (
        "leave it out; gputop adds up the host's physical interfaces"
    ),
    r"enable_(env_var|pod_resources)_attribution|env_attribution_\w+|pod_resources_\w+": (
        "leave it out; gputop always names each process's Slurm job, container and pod"
    ),
    r"(also)?logtostderr|log_dir|minloglevel|stderrthreshold|v|vmodule": (
        "leave it out; gputop logs to stderr, which systemd keeps"
    ),
}


def _read_flagfile(name: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth >= _MAX_FLAGFILE_DEPTH:
        raise UsageError(
            f"flag files include each other more than {_MAX_FLAGFILE_DEPTH} deep, at {name!r}"
        )
    try:
        text = read_text(Path(name), _MAX_FLAGFILE_BYTES)
    except FileTooLargeError:
        limit_kib = _MAX_FLAGFILE_BYTES >> 10
        raise UsageError(f"the flag file {name!r} is over {limit_kib} KiB") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UsageError(f"cannot read the flag file {name!r}: {cause}") from None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            try:
                yield from _parse_flags([line] if "=" in line else line.split(None, 1), depth + 1)
            except UsageError as error:
                raise UsageError(f"in {name!r}, line {number}: {error}") from None


def _find_advice(name: str) -> str | None:
    for pattern, advice in UNSUPPORTED_FLAGS.items():
        if re.fullmatch(f"(no)?(?:{pattern})", name):
            return advice
    return None


def _parse_flags(words: list[str], depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield each flag's name and value. A boolean flag's is "true", or else empty."""
    rest = iter(words)
    for word in rest:
        flag, equals, value = map(str.strip, word.partition("="))
        name = flag.lstrip("-").replace("-", "_") if flag.startswith("-") else ""
        is_negated = name.startswith("no")
        if name.removeprefix("no") in _BOOL_FLAGS:
            if equals and (is_negated or value.lower() not in _TRUE_WORDS + _FALSE_WORDS):
                raise UsageError(f"--{name} is true or false, not {value!r}")
            is_on = not is_negated and (not equals or value.lower() in _TRUE_WORDS)
            yield name.removeprefix("no"), "true" if is_on else ""
        elif name in _VALUE_FLAGS + _INTERVAL_FLAGS:
            if not (value := value if equals else next(rest, "")):
                raise UsageError(f"--{name} needs a value")
            yield from _read_flagfile(value, depth) if name == "flagfile" else [(name, value)]
        elif not (advice := _find_advice(name)):
            raise UsageError(f"unrecognized argument {word[:80]!r}; gputop serve --help lists them")
        elif not (is_negated or (equals and value.lower() in ("false", "no"))):
            raise UsageError(f"--{name} is a flag of dynolog's with no use here: {advice}")


def _parse_int_flag(flags: dict[str, str], name: str, default: int, maximum: int) -> int:
    text = flags.get(name, str(default))
    if not re.fullmatch("[0-9]{1,9}", text) or not 1 <= int(text) <= maximum:
        raise UsageError(f"--{name} is a whole number from 1 to {maximum}, not {text!r}")
    return int(text)


def translate_dynolog_flags(args: Namespace) -> dict[str, object]:
    """Return the options that `args.unknown_flags` set, where gputop's own flags have not."""
    flags = dict(_parse_flags(args.unknown_flags))
    monitors_gpus = bool(flags.get("enable_gpu_monitor"))
    options: dict[str, object] = {
        "embed_dcgm": monitors_gpus,
        "dcgm_library": flags.get("dcgm_lib_path"),
    }
    dyno_port = _parse_int_flag(flags, "port", _DEFAULT_DYNO_PORT, 65535)
    if "port" in flags or flags.get("enable_ipc_monitor"):
        options.update(dyno_port=args.dyno_port or dyno_port)
    if flags.get("use_prometheus") and not args.prometheus:
        host = flags.get("prometheus_address", _DEFAULT_PROMETHEUS_HOST).strip("[]")
        port = _parse_int_flag(flags, "prometheus_port", _DEFAULT_PROMETHEUS_PORT, 65535)
        options.update(prometheus=(host, port))
    intervals_s = {
        name: _parse_int_flag(flags, name, _DEFAULT_INTERVALS_S.get(name, 1), 86400)
        for name in _INTERVAL_FLAGS
    }
    if flags.get("use_JSON"):
        host_s = intervals_s[_HOST_INTERVAL_FLAG]
        gpu_s = intervals_s[_GPU_INTERVAL_FLAG]
        options.update(json_interval_s=min(host_s, gpu_s) if monitors_gpus else host_s)
    return options
