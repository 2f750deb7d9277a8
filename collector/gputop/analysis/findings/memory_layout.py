"""The finding about convolutions whose tensors are not in the layout that they need."""

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.findings import savings
from gputop.analysis.findings.rule import Fault, rule
from gputop.analysis.gpu.platform import Framework, find_framework
from gputop.base.arrays import Array
from gputop.kernels.kinds import NameKind

_NCHW_NORM_SPEEDUP = 2


def _layout_remedy(index: TraceIndex, device: int, conversions: Array) -> str:
    if find_framework(index, device) != Framework.PYTORCH:
        return "keep the tensors in NHWC, with the channels last"
    if savings.mostly_from(index, conversions, r"Conv(Transpose)?1d|conv(_transpose)?1d"):
        return "use Conv2d on x.unsqueeze(2), in torch.channels_last, which 1-D tensors lack"
    is_3d = savings.mostly_from(index, conversions, r"Conv(Transpose)?3d|conv(_transpose)?3d")
    layout = "channels_last_3d" if is_3d else "channels_last"
    return f"call .to(memory_format=torch.{layout}) on the model, and on each input"


@rule("layout_conversion", "Tensors in the wrong layout")
def find_layout_conversion(index: TraceIndex, device: int) -> Fault | None:
    """Find convolutions whose tensors are transposed for each call, and the norms beside them."""
    events = index.events_by_device[device]
    if not len(conversions := events[index.has_name(NameKind.LAYOUT_CONVERSION)[events]]):
        return None
    norms = events[index.has_name(NameKind.CHANNELS_FIRST_NORM)[events]]
    saved_in_norms = savings.saved_by_speedup(index, norms, _NCHW_NORM_SPEEDUP)
    saved_ns = np.append(index.duration_ns[conversions], saved_in_norms)
    if not savings.expected_saving_ns(index, device, saved_ns):
        return None
    remedy = _layout_remedy(index, device, conversions)
    evidence = ["Tensor cores need the channels last, so each call converts its tensors."]
    if len(norms):
        evidence.insert(0, "That includes batch norms, which run about twice as fast in NHWC.")
    return savings.kernel_fault(
        index,
        device,
        np.append(conversions, norms),
        saved_ns,
        summary="Convolutions transpose their tensors between NCHW and NHWC",
        evidence=evidence,
        remedy=remedy,
        numerics=savings.ROUNDS_DIFFERENTLY,
    )
