import time

from gputop.sources.nvml import slow
from gputop.sources.nvml.calls import NvmlDevice


def test_slow_calls_are_made_less_often(monkeypatch):
    class Device(NvmlDevice):
        def get(self, name, *_):
            calls.append(name)
            return {"MaxPcieLinkGeneration": 4, "CurrPcieLinkGeneration": generation}.get(name)

    calls, generation, now = [], 1, 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    reader, traffic = slow.SlowMetricsReader(Device(None)), slow.LinkTrafficReader(Device(None))
    for now in range(30):  # noqa: B007
        reader.refresh(busy=False)
        traffic.read(nvlink=False)
    counts = [calls.count(name) for name in ("TotalEnergyConsumption", "PcieThroughput")]
    assert counts == [3, 12]
    generation = 4  # the link speeds up as a job starts, and must not be taken for degraded
    reader.refresh(busy=True)
    assert reader.values["pcie_generation"] == 4
