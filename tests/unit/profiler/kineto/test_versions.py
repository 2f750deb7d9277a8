import pytest

from gputop.linux import pytorch


@pytest.mark.parametrize(
    ("version", "safe"),
    [
        *((old, False) for old in (None, "", "nightly", "1.14.0", "2.9.1", "2.13.1+cu130")),
        *((preview, False) for preview in ("2.14.0a0+5aff", "2.14.0rc1", "2.14.0.dev20260701")),
        *((new, True) for new in ("2.14.0", "2.14.1+cu130", "2.15.0a0+5aff", "2.100.0", "3.0.0")),
    ],
)
def test_only_a_release_from_2_14_on_is_safe(version, safe):
    assert pytorch.is_safe_to_trace(version) == safe
