"""The race in the first cuptiSubscribe, in NVIDIA's own libraries. No GPU is needed."""

import platform
import resource
import signal
import subprocess

import pytest

from tests.fakes.machine import CC, FAKES, FLAGS, ROOT

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the libraries are x86-64")


@pytest.fixture(scope="module")
def subscribe(tmp_path_factory):
    program = tmp_path_factory.mktemp("tables") / "first_subscribe"
    subprocess.run([*CC, *FLAGS, FAKES / "first_subscribe.c", "-ldl", "-o", program], check=True)

    def run(release, *guard):
        if not (found := sorted((ROOT / ".cache/cupti" / release).rglob("libcupti.so.*"))):
            pytest.skip("make test fetches CUPTI")
        result = subprocess.run(
            [program, found[0], *guard],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
        )
        return result.returncode, result.stdout.strip()

    return run


@pytest.mark.parametrize("release", ["12", "13"])
def test_cupti_would_crash_and_with_the_guard_does_not(subscribe, release):
    assert subscribe(release) == (-signal.SIGSEGV, "")
    assert subscribe(release, "guard") == (0, "00000")


def test_a_cupti_without_those_tables_is_left_alone(subscribe):
    assert subscribe("11.8", "guard") == (0, "no tables")
