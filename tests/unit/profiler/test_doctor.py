from pathlib import Path

import pytest

from gputop.diagnose import doctor
from gputop.model.check import CheckStatus
from gputop.profiler.agent import find_cupti


def test_gputop_installs_a_cupti():
    assert 12 in dict(find_cupti.find_bundled())  # PyTorch may have brought another


@pytest.mark.parametrize("driver", [12, 13])
def test_doctor_names_the_newest_cupti_that_fits(monkeypatch, driver):
    copies = [(major, Path(f"libcupti.so.{major}")) for major in (13, 12)]
    monkeypatch.setattr(find_cupti, "find_bundled", lambda: copies)
    assert any(f"libcupti.so.{driver}." in c.message for c in doctor.check_machine(driver))


@pytest.mark.parametrize(
    ("restricted", "driver", "expected"),
    [
        (False, 13, [CheckStatus.OK]),
        (True, 13, [CheckStatus.WARNING]),
        (None, 13, [CheckStatus.UNKNOWN]),
        (None, None, []),
    ],
)
def test_doctor_says_who_may_read_counters(monkeypatch, restricted, driver, expected):
    monkeypatch.setattr(doctor, "is_profiling_admin_only", lambda: restricted)
    assert [c.status for c in doctor.check_machine(driver) if c.name == "counters"] == expected
