import pytest

from gputop.linux.cgroups import (
    find_cpu_stat_files,
    read_cpu_quota,
    read_spare_memory,
    read_throttled_ns,
)


@pytest.mark.parametrize(
    ("listed", "files", "expected"),
    [
        (
            "0::/pod/job",
            {"pod/job": "throttled_usec 0", "pod": "nr_periods 4\nthrottled_usec 7"},
            7000,
        ),
        ("4:cpu,cpuacct:/job\n3:memory:/job", {"cpu,cpuacct/job": "throttled_time 5"}, 5),
        ("0::/job", {"job": "usage_usec 9"}, None),
        ("0::/../other", {".": "throttled_usec 7"}, None),
    ],
)
def test_throttling_is_read_wherever_the_quota_is(tmp_path, listed, files, expected):
    (tmp_path / "cgroup").write_text(listed)
    for folder, text in files.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "cpu.stat").write_text(text)
    assert read_throttled_ns(find_cpu_stat_files(tmp_path, tmp_path)) == expected


def test_a_cgroup_that_has_gone_is_not_logged_at_every_sample(tmp_path, caplog):
    with caplog.at_level("DEBUG", "gputop"):
        assert read_throttled_ns([tmp_path / "cpu.stat"]) is None
    assert "cpu.stat" not in caplog.text


V2_LIMITS = {
    "pod/job/cpu.max": "max 100000",
    "pod/cpu.max": "250000 100000",
    "pod/job/memory.max": "max",
    "pod/job/memory.current": "100",
    "pod/memory.max": "1000",
    "pod/memory.high": "900",
    "pod/memory.current": "800",
    "pod/memory.stat": "active_file 7\ninactive_file 50\n",
}
V1_LIMITS = {
    "cpu/job/cpu.cfs_quota_us": "50000",
    "cpu/job/cpu.cfs_period_us": "100000",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/job/memory.limit_in_bytes": "1000",
    "memory/job/memory.usage_in_bytes": "800",
    "memory/job/memory.stat": "inactive_file 5\ntotal_inactive_file 50\n",
}


@pytest.mark.parametrize(
    ("listed", "files", "expected"),
    [
        ("0::/pod/job", V2_LIMITS, (2.5, 150)),
        ("4:cpu:/job\n3:memory:/job", V1_LIMITS, (0.5, 250)),
        ("0::/other", V2_LIMITS, (None, None)),
    ],
)
def test_the_tightest_limits_are_found(tmp_path, listed, files, expected):
    for name, text in (files | {"cgroup": listed}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (read_cpu_quota(tmp_path, tmp_path), read_spare_memory(tmp_path, tmp_path)) == expected
