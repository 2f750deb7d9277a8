"""Knows the formats that gputop does not read, and the command that gives one that it does."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.formats.source import InputFile

_NSIGHT_MAGIC = b"NVIDIA Tegra Profiler Report"
# An XSpace opens with a plane: its length, perhaps an id, and a name such as /host:CPU.
_XPLANE_RE = re.compile(
    rb"\n[\x80-\xff]{0,5}[\0-\x7f](\x08[\x80-\xff]{0,9}[\0-\x7f])?\x12[\1-\x7f]"
    rb"(/host:|/device:|Task Environment|Host Threads)"
)
_COMPRESSORS = {
    "zstd": (re.compile(rb"\x28\xb5\x2f\xfd"), ".zst"),
    "xz": (re.compile(rb"\xfd7zXZ\0"), ".xz"),
    "bzip2": (re.compile(rb"BZh[1-9]1AY&SY"), ".bz2"),
}
_TAR_ARCHIVE = "a tar archive"
_NSYS_COMMAND = "nsys profile --export=sqlite --cuda-graph-trace=node COMMAND"
_ROCPROF_COMMAND = "rocprofv3 --kernel-trace --hip-trace --output-format json -- COMMAND"
_XPLANE_TO_JSON = (
    "import sys; from xprof.convert.raw_to_tool_data import xspace_to_tool_data as convert; "
    'print(convert(sys.argv[1:], "trace_viewer", {})[0])'
)


def _quote_path(path: Path) -> str:
    """Quote a path for a shell, so that it is never taken for an option."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def _sibling_path(path: Path, ending: str, new: str) -> Path:
    """Return the path with a new ending, and never the path itself."""
    other = path.parent / (path.name.removesuffix(ending) + new)
    return other if other not in (path, path.parent) else path.parent / f"{path.name}.out{new}"


def _nsys_export_command(report: Path) -> str:
    database = _sibling_path(report, report.suffix, ".sqlite")
    return f"nsys export --type sqlite --output {_quote_path(database)} {_quote_path(report)}"


def _xplane_command(path: Path) -> str:
    trace = _sibling_path(path, ".xplane.pb", ".trace.json.gz")
    if trace.is_file():  # JAX writes both
        return f"gputop report {_quote_path(trace)}"
    target = _quote_path(_sibling_path(path, ".xplane.pb", ".trace.json"))
    return f"pip install xprof && python -c '{_XPLANE_TO_JSON}' {_quote_path(path)} > {target}"


def _identify_format(head: bytes, path: Path) -> tuple[str, str] | None:
    """Return what the file is, and the command that gives one that gputop reads."""
    file = _quote_path(path)
    if head.startswith(b"version https://git-lfs."):
        return "a Git LFS pointer", f"git -C {_quote_path(path.parent)} lfs pull"
    if head.startswith(_NSIGHT_MAGIC) and path.suffix != ".qdstrm":
        return "an Nsight Systems report", _nsys_export_command(path)
    if head.startswith(b"NVR\0"):
        return "an Nsight Compute report (counters, with no timeline)", _NSYS_COMMAND
    if head[2:7] == b"OTF2\0":
        return "an OTF2 archive", _ROCPROF_COMMAND
    if _XPLANE_RE.match(head):
        return "an XLA profile", _xplane_command(path)
    if head.startswith(b"PK\3\4"):
        return "a zip archive", f"unzip {file}"
    if head[257:262] == b"ustar" and b"\0" in head[:257]:
        return _TAR_ARCHIVE, f"tar -xf {_quote_path(path.absolute())}"  # to tar, "a:b" is remote
    for tool, (magic, ending) in _COMPRESSORS.items():
        if magic.match(head):
            target = _quote_path(_sibling_path(path, ending, ""))
            return f"compressed with {tool}", f"{tool} -dc {file} > {target}"
    # The rest are told by name, since no mark at their start is documented.
    if b"\0" not in head[:4096]:
        return None
    if path.suffix == ".qdrep":
        return "an Nsight Systems report", _nsys_export_command(path)
    if path.suffix == ".qdstrm":
        report = _sibling_path(path, ".qdstrm", ".nsys-rep")
        command = f"QdstrmImporter -i {file} -o {_quote_path(report)}"
        return "an unfinished Nsight Systems report", f"{command} && {_nsys_export_command(report)}"
    return None


def unsupported_file_error(source: InputFile) -> GputopError | None:
    path = _sibling_path(source.path, ".gz", "") if source.gzipped else source.path
    if not (known := _identify_format(source.head, path)):
        return None
    what, command = known
    if source.gzipped and what == _TAR_ARCHIVE:
        command = f"tar -xzf {_quote_path(source.path.absolute())}"
    elif source.gzipped and _quote_path(path) in command:
        command = f"gzip -dc {_quote_path(source.path)} > {_quote_path(path)} && {command}"
    return GputopError("trace_needs_export", path=source.path, what=what, command=command)


def unsupported_database_error(source: InputFile, tables: Collection[str]) -> GputopError | None:
    if "StringTable" in tables and "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL" in tables:
        what = "a profile from nvprof or the Visual Profiler"
        return GputopError("trace_needs_export", path=source.path, what=what, command=_NSYS_COMMAND)
    return None
