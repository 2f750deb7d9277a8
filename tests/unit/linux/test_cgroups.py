import pytest

from gputop.linux.cgroups import find_cpu_stat_files, read_throttled_ns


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
