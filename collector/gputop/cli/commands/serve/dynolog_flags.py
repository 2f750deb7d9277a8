"""Turns dynolog's daemon flags, in gflags syntax, into those of `gputop serve`."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

DEFAULT_DYNO_PORT = 1778
_DEFAULT_PROMETHEUS_HOST, _DEFAULT_PROMETHEUS_PORT = "127.0.0.1", 8080
_BOOL_FLAGS = ("enable_ipc_monitor", "enable_gpu_monitor", "use_JSON", "use_prometheus")
_HOST_INTERVAL_FLAG, _GPU_INTERVAL_FLAG = (
    "kernel_monitor_reporting_interval_s",
    "dcgm_reporting_interval_s",
)
_DEFAULT_INTERVALS_S = {_HOST_INTERVAL_FLAG: 60, _GPU_INTERVAL_FLAG: 10}
_IGNORED_INTERVAL_FLAGS = ("perf_monitor_reporting_interval_s", "tpu_reporting_interval_s")
_INTERVAL_FLAGS = (*_DEFAULT_INTERVALS_S, *_IGNORED_INTERVAL_FLAGS)
_VALUE_FLAGS = (
    "port",
    "dcgm_lib_path",
    "flagfile",
    "prometheus_address",
    "prometheus_port",
    *_INTERVAL_FLAGS,
)
_TRUE_WORDS, _FALSE_WORDS = ("1", "t", "true", "y", "yes"), ("0", "f", "false", "n", "no")
_MAX_FLAGFILE_BYTES = 64 << 10
_MAX_FLAGFILE_DEPTH = 8
_NO_SINK_ADVICE = (
    "gputop has no such sink. Send the lines of --use_JSON, or of gputop --json, to it"
)
# a pattern of flags: what to do in their place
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


class DynologFlagError(Exception):
    pass


def _read_flagfile(name: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth >= _MAX_FLAGFILE_DEPTH:
        raise DynologFlagError(
            f"flag files include each other more than {_MAX_FLAGFILE_DEPTH} deep, at {name!r}"
        )
    try:
        with Path(name).open("rb") as file:
            content = file.read(_MAX_FLAGFILE_BYTES + 1)
        if len(content) > _MAX_FLAGFILE_BYTES:
            raise DynologFlagError(
                f"the flag file {name!r} is over {_MAX_FLAGFILE_BYTES >> 10} KiB"
            )
        wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = content.decode("utf-16" if wide else "utf-8-sig", "replace")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise DynologFlagError(f"cannot read the flag file {name!r}: {cause}") from None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            try:
                yield from _parse_flags([line] if "=" in line else line.split(None, 1), depth + 1)
            except DynologFlagError as error:
                raise DynologFlagError(f"in {name!r}, line {number}: {error}") from None


def _find_advice(name: str) -> str | None:
    named = (flags for flags in UNSUPPORTED_FLAGS if re.fullmatch(f"(no)?(?:{flags})", name))
    return UNSUPPORTED_FLAGS.get(next(named, ""))


def _parse_flags(words: list[str], depth: int = 0) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        flag, equals, value = map(str.strip, word.partition("="))
        name = flag.lstrip("-").replace("-", "_") if flag.startswith("-") else ""
        if name.removeprefix("no") in _BOOL_FLAGS:
            if equals and (
                name.startswith("no") or value.lower() not in _TRUE_WORDS + _FALSE_WORDS
            ):
                raise DynologFlagError(f"--{name} is true or false, not {value!r}")
            on = not name.startswith("no") and (not equals or value.lower() in _TRUE_WORDS)
            yield name.removeprefix("no"), "on" * on
        elif name in _VALUE_FLAGS:
            if not (value := value if equals else next(rest, "")):
                raise DynologFlagError(f"--{name} needs a value")
            yield from _read_flagfile(value, depth) if name == "flagfile" else [(name, value)]
        elif not (advice := _find_advice(name)):
            raise DynologFlagError(
                f"unrecognized argument {word[:80]!r}; gputop serve --help lists them"
            )
        elif not (name.startswith("no") or (equals and value.lower() in ("false", "no"))):
            raise DynologFlagError(f"--{name} is a flag of dynolog's with no use here: {advice}")


def _parse_int_flag(flags: dict[str, str], name: str, default: int, most: int) -> int:
    text = flags.get(name, str(default))
    if not re.fullmatch("[0-9]{1,9}", text) or not 1 <= int(text) <= most:
        raise DynologFlagError(f"--{name} is a whole number from 1 to {most}, not {text!r}")
    return int(text)


def apply_flags(words: list[str], options: argparse.Namespace) -> None:
    """`words` are those that gputop's own grammar does not know, whose flags come first."""
    flags = dict(_parse_flags(words))
    port = _parse_int_flag(flags, "port", DEFAULT_DYNO_PORT, 65535)
    if "port" in flags or flags.get("enable_ipc_monitor"):
        options.dyno_port = options.dyno_port or port
    if flags.get("use_prometheus") and not options.prometheus:
        host = flags.get("prometheus_address", _DEFAULT_PROMETHEUS_HOST).strip("[]")
        options.prometheus = (
            host,
            _parse_int_flag(flags, "prometheus_port", _DEFAULT_PROMETHEUS_PORT, 65535),
        )
    every = {
        name: _parse_int_flag(flags, name, _DEFAULT_INTERVALS_S.get(name, 1), 86400)
        for name in _INTERVAL_FLAGS
    }
    gpus = bool(flags.get("enable_gpu_monitor"))
    options.own_dcgm, options.dcgm_library = gpus, flags.get("dcgm_lib_path")
    options.report_s = None
    if flags.get("use_JSON"):
        options.report_s = min(
            every[_HOST_INTERVAL_FLAG], every[_GPU_INTERVAL_FLAG if gpus else _HOST_INTERVAL_FLAG]
        )
