"""What the analyses say of a trace. Field names are the JSON keys."""

import msgspec


class KernelTotal(msgspec.Struct, frozen=True):
    name: str
    raw_name: str
    calls: int
    total_us: float
    mean_us: float


class DeviceTime(msgspec.Struct, frozen=True):
    device: int
    span_us: float
    busy_us: float
    gpu: int | None = None


class GraphNode(msgspec.Struct, frozen=True):
    name: str
    mean_us: float


class Graph(msgspec.Struct, frozen=True):
    id: int
    launches: int
    nodes: list[GraphNode]


class Step(msgspec.Struct, frozen=True):
    period_us: float
    count: int


class Finding(msgspec.Struct, frozen=True):
    kind: str
    message: str


class Report(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    kernel_count: int
    kernel_time_us: float
    copy_count: int
    memset_count: int
    dropped_count: int
    unfinished_count: int
    kernels: list[KernelTotal]
    devices: list[DeviceTime]
    graphs: list[Graph]
    step: Step | None
    findings: list[Finding]
    warnings: list[str]
    api_calls: list[KernelTotal] = []
    ranges: list[KernelTotal] = []
