import time

from gputop.sources.host import HostReader
from tests.fakes.amdgpu import write


def test_the_host_counts_each_byte_once(tmp_path, monkeypatch):
    def counters(n):
        zeros = " 0" * 7
        cards = (f"{name}:{1000 * n}{zeros} {300 * n}{zeros}" for name in ("lo", "bond0", "eth0"))
        disks = (f"8 0 {name} 1 0 {4 * n} 0 1 0 {2 * n} 0" for name in ("sda", "sda1", "md0"))
        ports = "class/infiniband/mlx5_0/ports/1/counters"
        files = {"net/dev": "Inter-| Receive\n face |bytes\n" + "\n".join(cards)}
        files |= {"diskstats": "\n".join(disks), f"{ports}/port_rcv_data": 50 * n}
        files["stat"] = f"cpu  {20 * n} 0 {4 * n} {70 * n} {5 * n} 0 0 {n} {9 * n} 0\ncpu0 1 2 3"
        write(tmp_path, files | {"class/net/eth0/device": "", "block/sda/device": ""})
        monkeypatch.setattr(time, "monotonic", lambda: n)

    monkeypatch.setenv("GPUTOP_SYSFS", str(tmp_path))
    write(
        tmp_path, {"meminfo": "MemTotal: 8 kB\nMemAvailable: 5 kB\nSwapTotal: 2 kB\nSwapFree: 2 kB"}
    )
    counters(1)
    host = HostReader(tmp_path)
    assert "network_rx_bytes_per_s" not in host.read()
    counters(3)
    values = host.read()
    rates = ("network_rx", "network_tx", "disk_read", "disk_write")
    assert [values[f"{rate}_bytes_per_s"] for rate in rates] == [1200, 300, 2048, 1024]
    assert (values["ram_used_bytes"], values["swap_used_bytes"]) == (3072, 0)
    assert values["cpu_pct"] == 25
    (tmp_path / "stat").unlink()
    monkeypatch.setattr(time, "monotonic", lambda: 4)
    assert host.read()["cpu_pct"] is None
