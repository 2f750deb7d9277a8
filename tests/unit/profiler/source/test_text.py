"""Reading source lines as the job would."""

import os
import subprocess
import sys
import threading
import time

import pytest

from gputop.linux.process import ProcessHandle
from gputop.profiler.source import text
from gputop.profiler.source.text import SourceReader
from tests.support.containers import OTHER_USER, USER, as_user, in_container, inner_pid, need_root

WAIT = "sh", "-c", "echo; read line"


@pytest.fixture(autouse=True)
def no_time_limit(monkeypatch):
    monkeypatch.setattr(text, "TIME_LIMIT_S", 60)


@pytest.fixture
def open_reader(start):
    return lambda *prefix: SourceReader(ProcessHandle(start(*prefix, *WAIT)[0].pid))


def first_lines(reader, *paths):
    return list(reader.read_lines((str(path), 1) for path in paths).values())


def write(path, content=None, mode=0o644, uid=-1, gid=-1):
    path.write_text(content or path.stem)
    os.chown(path, uid, gid)
    path.chmod(mode)
    return path


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\xef\xbb\xbfa = 1\r\n\x0c\r\n  b = '\xc3\xa9'\r\n", "b = 'é'"),
        (b"# coding: latin-1\n# \x85 \x0c\n\tb = '\xe9'", "b = 'é'"),
        (b"\n\nload(token='abc', end='\x1b')\n", "load(token='********', end='\\x1b')"),
        (b"\n\n" + b"x" * 180 + b"('hf_" + b"a" * 40 + b"')", "x" * 180 + "('********')"),
        (b"\n\n" + b"x" * 300, "x" * 197 + "..."),
        (b"# coding: zlib\n\nb", None),
        (b"\n\n\xff", None),
    ],
)
def test_text_of_a_line(folder, open_reader, content, expected):
    (folder / "a.py").write_bytes(content)
    path = str(folder / "a.py")
    found = open_reader().read_lines((path, number) for number in (-1, 0, 3, 99))
    assert found == ({(path, 3): expected} if expected else {})


def test_only_regular_source_files_of_bounded_size(folder, open_reader):
    good = write(folder / "good.cu")
    write(folder / "notes.txt")
    write(folder / "large.py", "a\n" * text.MAX_FILE_BYTES)
    os.mkfifo(folder / "fifo.py")
    (folder / "folder.py").mkdir()
    links = {"zero": "/dev/zero", "loop": "loop.py", "notes": "notes.txt", "proc": "/proc/version"}
    for name, target in {**links, "link": f"../{folder.name}/good.cu"}.items():
        (folder / f"{name}.py").symlink_to(target)
    others = "/missing.py", "/\0.py", "/\ud800.py", str(good)[1:], f"/proc/self/root{good}"
    assert first_lines(open_reader(), *folder.iterdir(), *others) == ["good", "good"]


def test_a_file_that_changed_after_the_start_is_not_shown(folder, open_reader):
    kept, edited, moved, old = (write(folder / f"{name}.py") for name in "abcd")
    reader = open_reader()
    later_ns = time.time_ns() + 20_000_000
    while write(edited).stat().st_ctime_ns < later_ns:
        pass
    old.replace(moved)
    (folder / "link.py").symlink_to(kept)
    assert first_lines(reader, kept, edited, moved, folder / "link.py") == ["a"]


def test_files_are_cached_within_a_bound_and_outlast_the_job(folder, start, monkeypatch):
    monkeypatch.setattr(text, "MAX_CACHED_CHARS", 1000)
    paths = [write(folder / f"{name}.py", name + "\n" * 600) for name in "abc"]
    job, _ = start(*WAIT)
    reader = SourceReader(ProcessHandle(job.pid))
    job.kill()
    job.wait()
    assert first_lines(reader, *paths) == ["a", "b", "c"]
    for path in paths:
        path.unlink()
    assert first_lines(reader, *reversed(paths)) == ["c", "b"]


def test_nothing_is_read_after_a_read_has_hung(folder, open_reader, monkeypatch):
    paths = write(folder / "a.py"), write(folder / "b.py")
    released, calls = threading.Event(), []
    monkeypatch.setattr(text, "TIME_LIMIT_S", 0.05)
    monkeypatch.setattr(text, "decode_source", lambda data: (calls.append(data), released.wait()))
    reader = open_reader()
    assert [first_lines(reader, path) for path in paths] == [[], []]
    released.set()
    assert b"b" not in calls


def test_root_reads_with_the_user_and_groups_of_the_job(folder, open_reader):
    need_root()
    paths = (
        write(folder / "own.py", mode=0o600, uid=USER),
        write(folder / "team.py", mode=0o640, gid=OTHER_USER),
        write(folder / "root.py", mode=0o640),
    )
    groups = os.getgroups()
    assert first_lines(open_reader(*as_user(USER)), *paths) == ["own"]
    in_team = open_reader(*as_user(USER)[:-1], f"--groups={OTHER_USER}")
    assert first_lines(in_team, *paths) == ["own", "team"]
    without_capabilities = open_reader("setpriv", "--bounding-set=-all", "--inh-caps=-all")
    assert first_lines(without_capabilities, *paths) == ["team", "root"]
    assert (paths[2].read_text(), os.getgroups()) == ("root", groups)


def test_links_stay_in_the_container(folder, start):
    need_root()
    write(folder / "host.py")
    script = f"cd {folder}; echo inside >a.py; ln -s $PWD/a.py b.py; ln -s $PWD/host.py c.py"
    # The job is a later process, so that the files are older than it.
    job, _ = start(*in_container(folder), "sh", "-c", f"{script}; sh -c '{WAIT[2]}'; true")
    reader = SourceReader(ProcessHandle(inner_pid(inner_pid(job.pid))))
    paths = (folder / name for name in ("b.py", "c.py", "host.py"))
    assert first_lines(reader, *paths) == ["inside"]


READ = """
import sys
from gputop.linux.privileges import UserRights
from gputop.linux.process import ProcessHandle
from gputop.profiler.source import text
from gputop.service.workers.main import drop_privileges

text.TIME_LIMIT_S = 60
if uid := int(sys.argv[1]):
    drop_privileges(UserRights(uid, uid))
    sys.meta_path.clear()
print(*text.SourceReader(ProcessHandle(int(sys.argv[2]))).read_lines([(sys.argv[3], 2)]).values())
"""


@pytest.mark.parametrize(
    ("prefix", "uid", "expected"),
    [
        ((), USER, "é\\x1b\n"),
        (("setpriv", "--bounding-set=-setuid"), 0, "\n"),
        (("setpriv", "--bounding-set=-setgid"), 0, "\n"),
    ],
    ids=["a worker that can import nothing", "root without setuid", "root without setgid"],
)
def test_collectors_with_fewer_rights(folder, start, prefix, uid, expected):
    need_root()
    (folder / "a.py").write_bytes(b"# coding: latin-1\n\xe9\x1b")
    job, _ = start(*as_user(USER), *WAIT)
    command = [*prefix, sys.executable, "-c", READ, str(uid), str(job.pid), folder / "a.py"]
    assert subprocess.check_output(command, encoding="utf-8") == expected
