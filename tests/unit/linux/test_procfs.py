"""The reader of /proc, on processes that the tests start."""

import errno
import logging
import os
import signal
import subprocess
import threading

import pytest

from gputop.errors.failure import GputopError
from gputop.linux import privileges, procfs

NO_SUCH_PID = 1 << 23


@pytest.fixture
def family():
    """A shell, its child and its grandchild."""
    script = "sh -c 'echo $$; sleep 600 & echo $!; wait' & wait"
    command = ["sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as shell:
        yield shell.pid, int(shell.stdout.readline()), int(shell.stdout.readline())
        os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.parametrize("has_children_files", [True, False])
def test_children_and_descendants(family, monkeypatch, has_children_files):
    parent, child, grandchild = family
    with monkeypatch.context() as patch:
        if not has_children_files:
            patch.setattr(os.path, "exists", lambda _: False)
        assert procfs.read_child_pids(parent) == [child]
        assert procfs.read_descendant_pids(parent) == [child, grandchild]
    assert procfs.read_parent_pid(grandchild) == child


def test_a_process_is_listed_and_described(family):
    child = family[1]
    assert child in procfs.list_pids()
    assert procfs.pid_exists(child)
    assert procfs.read_name(child) == "sh"
    assert procfs.read_arguments(child)[:2] == ["sh", "-c"]
    assert procfs.read_uids(child)[:2] == (os.getuid(), os.geteuid())
    assert procfs.read_link(child, "cwd") == os.getcwd()


def test_a_thread_is_not_a_process():
    found = []
    thread = threading.Thread(
        target=lambda: found.append(procfs.pid_exists(threading.get_native_id()))
    )
    thread.start()
    thread.join()
    assert found == [False]


def test_an_ended_process_reads_as_empty(monkeypatch):
    if os.path.exists("/proc/thread-self/children"):
        monkeypatch.delattr(procfs, "list_pids")  # its children are not sought in all of /proc
    for read in (
        procfs.pid_exists,
        procfs.read_stat,
        procfs.read_status,
        procfs.read_uids,
        procfs.read_name,
        procfs.read_arguments,
        procfs.read_thread_names,
        procfs.read_parent_pid,
        procfs.read_descendant_pids,
    ):
        assert not read(NO_SUCH_PID), read


@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        (b"python\0a b\0\0", ["python", "a b", ""]),
        (b"python\0", ["python"]),
        (b"vllm: worker 0\0", ["vllm:", "worker", "0"]),
        (b"vllm: worker ", ["vllm:", "worker"]),
        (b"caf\xe9\0x\0", ["caf\udce9", "x"]),
    ],
)
def test_command_lines_and_titles_are_split(monkeypatch, content, arguments):
    monkeypatch.setattr(procfs, "read_proc", lambda *_: content)
    assert procfs.read_arguments(1) == arguments


@pytest.fixture
def unreadable(monkeypatch):
    def refuse(path):
        raise OSError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(procfs, "read_file", refuse)


@pytest.mark.parametrize("uid", [0, 1000])
def test_an_unreadable_process_is_nobodys(unreadable, uid):
    pid = os.getpid()
    assert procfs.read_uids(pid) == ()
    for check in (
        lambda: privileges.check_owner(1000, pid, "signal"),
        lambda: privileges.read_rights(pid, "capture"),
        lambda: privileges.check_attachable(privileges.UserRights(uid, uid), pid),
    ):
        with pytest.raises(GputopError, match="no process"):
            check()


def test_an_unreadable_file_is_logged_once(unreadable, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, procfs.__name__)
    assert [procfs.read_or_empty(str(tmp_path)) for _ in range(3)] == [b""] * 3
    assert caplog.text.count(f"Cannot read {tmp_path}: Permission denied") == 1
