"""What a Chrome trace says outside its events. Each key is read alone: others may be broken."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from gputop.base.text import safe_text
from gputop.errors.failure import GputopError
from gputop.formats.builder import MAX_TIME_NS, TraceBuilder
from gputop.formats.chrome.event import parse_uint
from gputop.formats.chrome.repair import LENIENT_DECODER, STRICT_DECODER
from gputop.formats.chrome.writer import FORMAT_VERSION
from gputop.model.capture import CaptureInfo, Device

GPUTOP_FORMAT = "gputop"
KINETO_INFO_KEY = "gputopKineto"  # what gputop knows of a trace that PyTorch wrote at its request
_RANK_RE = re.compile(r'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*"?(\d{1,9})')


def _find_json_value(text: str, key: str) -> Any:
    if found := re.search(rf'"{key}"\s*:\s*', text):
        try:
            return LENIENT_DECODER.raw_decode(text, found.end())[0]
        except (ValueError, ArithmeticError):
            pass
    return None


def _sanitise(value: Any) -> Any:
    if isinstance(value, dict):
        return {safe_text(key): _sanitise(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sanitise(item) for item in value]
    if isinstance(value, Decimal):
        return float(value) if abs(value) < 1e100 else None
    return safe_text(value) if isinstance(value, str) else value


def _parse_capture_info(builder: TraceBuilder, stamp: Any) -> CaptureInfo | None:
    if not isinstance(stamp, dict):
        return None
    if (version := parse_uint(stamp.get("format"))) > FORMAT_VERSION:
        cause = f"its format, {version}, is of a later release"
        raise GputopError("bad_capture", path=builder.source.path, cause=cause)
    try:
        info = msgspec.convert(_sanitise(stamp.get("capture")), CaptureInfo)
        times = (info.start_ns, info.end_ns, *(sample.time_ns for sample in info.host_samples))
        if all(0 <= time < MAX_TIME_NS for time in times):
            return info
    except msgspec.ValidationError:
        pass
    builder.warnings.append("What gputop wrote about this capture is damaged, and was skipped.")
    return None


def _parse_devices(properties: Any) -> dict[int, Device]:
    return {
        (number := parse_uint(entry.get("id"))): Device(
            number,
            name=str(entry.get("name") or ""),
            sm_count=parse_uint(entry.get("numSms")) or None,
        )
        for entry in (properties if isinstance(properties, list) else ())
        if isinstance(entry, dict)
    }


def parse_metadata(builder: TraceBuilder, text: str) -> None:
    try:
        STRICT_DECODER.decode(text)
    except (ValueError, ArithmeticError):
        builder.warnings.append(
            "A second trace follows the first in this file, and was not read."
            if text.count('"traceEvents"') > 1
            else "The metadata around the events is broken or cut off; its sound parts were read."
        )
    builder.base_ns = parse_uint(_find_json_value(text, "baseTimeNanoseconds")) % MAX_TIME_NS
    capture, rank = (
        _parse_capture_info(builder, _find_json_value(text, GPUTOP_FORMAT)),
        _RANK_RE.search(text),
    )
    devices, host = (
        _parse_devices(_find_json_value(text, "deviceProperties")),
        _find_json_value(text, "host_name"),
    )
    with suppress(msgspec.ValidationError):
        builder.stamp = msgspec.convert(
            _sanitise(_find_json_value(text, KINETO_INFO_KEY)), CaptureInfo | None
        )
    if capture:
        builder.format, builder.how_to_record = GPUTOP_FORMAT, ""  # it always traces kernels
    for process in list(builder.processes.values()) or [builder.processes[0]]:
        process.capture, process.devices = capture, devices
        process.host = host if isinstance(host, str) else None
        if rank and process.rank is None:
            process.rank = int(rank[1])
