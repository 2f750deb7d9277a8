import time
from types import SimpleNamespace

from gputop.model.gpu import Gpu
from gputop.sources.nvml import processes


class FakeDriver:
    """A driver whose processes all have the share `share`, read once a second."""

    handle = None

    def __init__(self, monkeypatch):
        self.now, self.pids, self.share, self.asked_at = 0, [7], 0, []
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr(processes, "call_with_status", self.query)
        self.reader = processes.NvmlProcessReader(self, 0)

    def get(self, name):
        listed = [SimpleNamespace(pid=pid, usedGpuMemory=1) for pid in self.pids]
        return listed if name.startswith("Compute") else []

    def query(self, _name, _handle, since_us):
        self.asked_at.append(self.now)
        self.looked_back_s = self.now - since_us / 1e6
        return [SimpleNamespace(pid=pid, timeStamp=0, smUtil=self.share) for pid in self.pids], 0

    def read_share(self, utilization, share):
        self.now, self.share = self.now + 1, share
        return self.reader.read(None, Gpu(0, utilization_pct=utilization))[0].sm_pct


def test_a_lone_process_is_asked_for_its_share_again_when_its_gpu_changes(monkeypatch):
    driver = FakeDriver(monkeypatch)
    for utilization in (96, 97, 94, 50, 51, None, None, *[96] * 62):
        driver.read_share(utilization, utilization or 0)
    assert driver.asked_at == [1, 4, 6, 7, 8, 38, 68]
    for driver.pids in ([8], [8, 9], [8, 9]):
        driver.read_share(96, 96)
        assert driver.asked_at[-1] == driver.now


def test_a_share_that_lags_its_gpu_is_not_kept(monkeypatch):
    """As a job starts and stops, the driver's share is of a second that was only partly busy."""
    driver, share = FakeDriver(monkeypatch), [14, 96, 60, 3, 0, 6]
    assert list(map(driver.read_share, [97, 97, 0, 0, 0, 0], share)) == share


def test_a_share_is_of_the_last_interval_however_long_the_one_before_was_kept(monkeypatch):
    driver = FakeDriver(monkeypatch)
    for utilization in (*[96] * 20, 0):
        driver.read_share(utilization, utilization)
    assert (driver.asked_at, driver.looked_back_s) == ([1, 21], 1)
