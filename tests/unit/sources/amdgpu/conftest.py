from types import SimpleNamespace

import pytest

from gputop.sources.amdgpu import cached, device, gpu, processes, sysfs
from tests.fakes.amdgpu import AmdSysfs


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    for module in (cached, gpu, processes):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture(autouse=True)
def name_tables(monkeypatch, tmp_path):
    monkeypatch.setattr(device, "AMDGPU_IDS", (str(tmp_path / "amdgpu.ids"),))
    monkeypatch.setattr(device, "PCI_IDS", (str(tmp_path / "pci.ids"),))


@pytest.fixture
def tree(tmp_path):
    return AmdSysfs(tmp_path / "sys", cards=2)


@pytest.fixture
def opened(monkeypatch):
    """The paths read so far."""
    paths = []

    def spy(path, *arguments, **keywords):
        paths.append(path)
        return open(path, *arguments, **keywords)

    monkeypatch.setattr(sysfs, "open", spy, raising=False)
    return paths
