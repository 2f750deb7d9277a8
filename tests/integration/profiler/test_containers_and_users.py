"""Jobs in other namespaces, of other users, and on another glibc."""

import os
import platform
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gputop.linux.process import ProcessHandle, find_memfds
from gputop.profiler.agent import find_cupti
from tests.fakes.machine import CC, GPUTOP, ROOT, Machine, build
from tests.support import containers
from tests.support.containers import OTHER_USER, USER, WITHOUT_SYS_PTRACE, as_user
from tests.support.tracing import failure_of, trace_of


def install_cupti(machine, monkeypatch, source):
    """As a wheel beside gputop would."""
    folder = machine.folder / "site-packages/nvidia/cuda_cupti/lib"
    folder.mkdir(parents=True, mode=0o700)
    shutil.move(source / "libcupti.so.13", folder)
    monkeypatch.setattr(sys, "path", [str(machine.folder / "site-packages"), *sys.path])
    monkeypatch.setattr(find_cupti, "_SYSTEM_FOLDERS", ())


def start_in_container(machine: Machine, *loader):
    hidden = [ROOT / "collector", machine.folder / "site-packages", "/usr/local"]
    prefix = [*containers.in_container(*hidden), *as_user(USER), *loader]
    job = machine.job(prefix=prefix, listed=False, FAKE_NO_CUPTI="1")
    return job, SimpleNamespace(pid=containers.inner_pid(job.pid), order=job.order)


def test_from_the_host_into_a_container_that_has_no_cupti(open_machine, monkeypatch):
    install_cupti(open_machine, monkeypatch, open_machine.built)
    job, inner = start_in_container(open_machine)
    for namespace in ("mnt", "pid", "net"):
        assert not Path(f"/proc/{inner.pid}/ns/{namespace}").samefile(f"/proc/self/ns/{namespace}")
    assert [len(trace_of(inner, f"burst {count}")) for count in (5, 6)] == [5, 6]
    assert len(find_memfds(ProcessHandle(inner.pid).proc, "gputop-cupti")) == 1
    job.finish()


def test_into_a_container_on_another_glibc(open_machine, monkeypatch):
    if not containers.GLIBC:
        pytest.skip(".ci/run fetches another glibc")
    target = "-target", f"{platform.machine()}-linux-gnu.2.17"
    build(open_machine.built, [*CC, *target])
    install_cupti(open_machine, monkeypatch, open_machine.built)
    shutil.copytree(containers.GLIBC, open_machine.folder / "glibc", symlinks=True)
    monkeypatch.setattr(containers, "GLIBC", open_machine.folder / "glibc")
    job, inner = start_in_container(open_machine, *containers.on_other_glibc(open_machine.built))
    job.order("steps")
    assert trace_of(inner, calls=True).info.cupti_attached is False
    assert f"{containers.GLIBC}/libc" in Path(f"/proc/{inner.pid}/maps").read_text()
    job.finish()


def test_a_link_in_the_container_is_not_followed_into_the_host(open_machine, monkeypatch):
    folder = open_machine.folder
    (folder / "toolkit/lib64").mkdir(parents=True)
    shutil.copy(open_machine.built / "libcupti.so.13", folder / "toolkit/lib64")
    (folder / "cuda").symlink_to(folder / "toolkit")
    monkeypatch.setattr(find_cupti, "_SYSTEM_FOLDERS", (str(folder / "cuda"),))
    monkeypatch.setattr(find_cupti, "find_bundled", list)
    prefix = containers.in_container(folder / "toolkit", "/usr/local")
    job = open_machine.job(prefix=prefix, FAKE_NO_CUPTI="1", LD_LIBRARY_PATH=".")
    failure = failure_of(SimpleNamespace(pid=containers.inner_pid(job.pid)))
    assert (failure.code, "none was found" in failure.message) == ("no_cupti", True)


@pytest.mark.parametrize(
    ("prefix", "words"),
    [
        (as_user(USER, reading_all=True), "another user.\nRun: sudo /"),
        (WITHOUT_SYS_PTRACE, "SYS_PTRACE capability.\nRun on the host: docker exec --privileged"),
    ],
    ids=["ordinary user", "container"],
)
def test_without_sys_ptrace_ones_own_job_is_traced_and_anothers_is_not(open_machine, prefix, words):
    own, foreign = (open_machine.job(prefix=who) for who in (prefix, as_user(OTHER_USER)))
    own.order("train")
    program = [*prefix, *GPUTOP]
    assert open_machine.run("capture", own.pid, "-o", "own.json", program=program).returncode == 0
    refused = open_machine.run("capture", foreign.pid, "-o", "other.json", program=program)
    assert words in refused.stderr
    assert f" capture {foreign.pid}\n" in refused.stderr
    checks = open_machine.json("doctor", foreign.pid, program=program, status=1)["checks"]
    assert [c["error"]["code"] for c in checks if c["status"] == "failed"] == ["not_permitted"]
    own.finish()
    foreign.finish()


def test_under_sudo_the_trace_belongs_to_the_user(open_machine):
    job, home = open_machine.job(), open_machine.folder / "user"
    job.order("train")
    home.mkdir(mode=0o700)
    os.chown(home, USER, USER)
    sudo = {"SUDO_UID": str(USER), "SUDO_GID": str(OTHER_USER), "SUDO_HOME": str(home)}

    def capture(*options, status=0):
        environment = open_machine.environment | sudo
        return open_machine.json("capture", job.pid, *options, env=environment, status=status)

    assert Path(capture()["captures"][0]["file"]).parent == home / ".local/share/gputop/captures"
    capture("-o", "lib/in-roots-folder.json")
    made = [*home.rglob("*"), open_machine.folder / "lib/in-roots-folder.json"]
    assert {(path.stat().st_uid, path.stat().st_gid) for path in made} == {(USER, OTHER_USER)}

    (home / "link").symlink_to(open_machine.folder / "lib/state")
    assert capture("-o", home / "link", status=1)["error"]["code"] == "output_unwritable"


def test_root_looks_for_a_cupti_only_where_the_job_could(open_machine, monkeypatch):
    (folder := open_machine.folder / "cuda").mkdir(0o700)
    monkeypatch.setattr(find_cupti, "_search_folders", lambda *_: [str(folder)])
    (folder / "libcupti.so.13").touch()
    job = ProcessHandle(open_machine.job(prefix=as_user(USER), FAKE_NO_CUPTI="1").pid)
    assert find_cupti.choose_library(job, job.mappings()).sent
    folder.chmod(0o755)
    assert find_cupti.find_library_path(job, job.mappings()) == f"{folder}/libcupti.so.13"


# Prints where it found a CUPTI for the job, if that is in the job's own folders.
CHOOSE_CUPTI = """
import sys
from gputop.linux.process import ProcessHandle, find_memfds
from gputop.profiler.agent import find_cupti
job = ProcessHandle(int(sys.argv[1]))
find_cupti._search_folders, find_cupti.find_bundled = lambda *_: sys.argv[2:], list
print(find_cupti.choose_library(job, job.mappings()).path, end="")
"""


@pytest.mark.parametrize(
    ("lacks", "roots_groups", "jobs_gid", "looks"),
    [
        ("setuid", "--clear-groups", USER, False),
        ("setgid", "--clear-groups", USER, False),
        ("setgid", f"--groups={OTHER_USER}", 0, False),
        ("setgid", "--clear-groups", 0, True),  # it has no group to give up
    ],
)
def test_a_root_that_cannot_take_the_jobs_rights_does_not_look(
    open_machine, lacks, roots_groups, jobs_gid, looks
):
    (folder := open_machine.folder / "cuda").mkdir()
    folder.chmod(0o755)
    (folder / "libcupti.so.13").touch()
    owner = ["setpriv", f"--reuid={USER}", f"--regid={jobs_gid}", "--clear-groups"]
    job = open_machine.job(prefix=owner, FAKE_NO_CUPTI="1")
    root = ["setpriv", "--regid=0", roots_groups, f"--bounding-set=-{lacks}", "--inh-caps=-all"]
    result = open_machine.run(job.pid, folder, program=[*root, sys.executable, "-c", CHOOSE_CUPTI])
    assert result.returncode == 0, result.stderr
    assert result.stdout == (f"{folder}/libcupti.so.13" if looks else "")
