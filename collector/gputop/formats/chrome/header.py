"""What a Chrome trace says outside its events. Each key is read alone: others may be broken."""

import logging
import re
from decimal import Decimal
from typing import Any

import msgspec

from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.errors.failure import GputopError
from gputop.formats.builder import TraceBuilder
from gputop.formats.chrome.event import parse_uint
from gputop.formats.chrome.repair import LENIENT_DECODER, STRICT_DECODER
from gputop.formats.chrome.writer import ASSIGNED_RANK_KEY, FORMAT_VERSION, STACKS_KEY
from gputop.formats.untrusted import sanitize_stacks
from gputop.model.capture import MAX_TIME_NS, CaptureInfo, Device
from gputop.model.stacks import StackTable
from gputop.model.trace import TraceFormat

logger = logging.getLogger(__name__)

KINETO_INFO_KEY = "gputopKineto"  # what gputop knows of a trace that PyTorch wrote at its request
_DAMAGED_WARNING = "What gputop wrote about this capture is damaged, and was skipped."
_MAX_TABLE_ENTRIES = 500_000  # frames and sites; a real capture has thousands
RANK_RE = re.compile(
    rf'"distributedInfo"\s*:\s*\{{(?![^{{}}]*"{ASSIGNED_RANK_KEY}")'
    r'[^{}]*?"rank"\s*:\s*"?(\d{1,9})'
)
_WORLD_SIZE_RE = re.compile(r'"distributedInfo"\s*:\s*\{[^{}]*?"world_size"\s*:\s*"?(\d{1,9})')


def _find_json_value(text: str, key: str) -> Any:
    if found := re.search(rf'"{key}"\s*:\s*', text):
        with log_errors(logger, f"parse {key}", ValueError, ArithmeticError):
            return LENIENT_DECODER.raw_decode(text, found.end())[0]
    return None


def _sanitize(value: Any) -> Any:
    if isinstance(value, dict):
        return {safe_text(key): _sanitize(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sanitize(item) for item in value]
    if isinstance(value, Decimal):
        return float(value) if abs(value) < 1e100 else None
    return safe_text(value) if isinstance(value, str) else value


def _parse_capture_info(builder: TraceBuilder, header: Any) -> CaptureInfo | None:
    if not isinstance(header, dict):
        return None
    if (version := parse_uint(header.get("format"))) > FORMAT_VERSION:
        cause = f"its format, {version}, is of a later release"
        raise GputopError("bad_capture", path=builder.source.path, cause=cause)
    with log_errors(logger, "read the capture's header", msgspec.ValidationError):
        info = msgspec.convert(_sanitize(header.get("capture")), CaptureInfo, strict=False)
        if all(0 <= time < MAX_TIME_NS for time in (info.start_ns, info.end_ns)):
            return info
    builder.warnings.append(_DAMAGED_WARNING)
    return None


def _parse_stacks(builder: TraceBuilder, value: Any) -> StackTable:
    with log_errors(logger, "read the capture's stacks", ValueError):
        parts = msgspec.convert(value or {}, dict[str, Any]).values()
        if sum(len(part) for part in parts if isinstance(part, list)) <= _MAX_TABLE_ENTRIES:
            table = sanitize_stacks(msgspec.convert(value or {}, StackTable, strict=False))
            if table.frames_needed <= len(table.frames):
                return table
    builder.warnings.append("This capture's table of stacks is damaged, and was skipped.")
    return StackTable()


def _parse_devices(properties: Any) -> dict[int, Device]:
    if not isinstance(properties, list):
        return {}
    devices = {}
    for entry in (each for each in properties if isinstance(each, dict)):
        number = parse_uint(entry.get("id"))
        sm_count = parse_uint(entry.get("numSms")) or None
        devices[number] = Device(number, name=str(entry.get("name") or ""), sm_count=sm_count)
    return devices


def parse_metadata(builder: TraceBuilder, text: str) -> None:
    """Give the builder what a file says outside its events."""
    try:
        STRICT_DECODER.decode(text)
    except (ValueError, ArithmeticError):
        builder.warnings.append(
            "A second trace follows the first in this file, and was not read."
            if text.count('"traceEvents"') > 1
            else "The metadata around the events is broken or cut off; its sound parts were read."
        )
    builder.base_ns = parse_uint(_find_json_value(text, "baseTimeNanoseconds")) % MAX_TIME_NS
    builder.stacks = _parse_stacks(builder, _find_json_value(text, STACKS_KEY))
    with log_errors(logger, f"read {KINETO_INFO_KEY}", msgspec.ValidationError):
        request = _sanitize(_find_json_value(text, KINETO_INFO_KEY))
        builder.request_info = msgspec.convert(request, CaptureInfo | None)
    if saved_info := _parse_capture_info(builder, _find_json_value(text, "gputop")):
        builder.format = TraceFormat.GPUTOP
        builder.how_to_record = ""  # it always traces kernels
    devices = _parse_devices(_find_json_value(text, "deviceProperties"))
    host = _find_json_value(text, "host_name")
    rank, world_size = RANK_RE.search(text), _WORLD_SIZE_RE.search(text)
    for process in list(builder.processes.values()) or [builder.processes[0]]:
        process.saved_info = saved_info
        process.devices = devices
        process.host = host if isinstance(host, str) else None
        process.world_size = int(world_size[1]) if world_size else None
        if rank and process.rank is None:
            process.rank = int(rank[1])
