"""Host files, and the flags that name hosts."""

import pytest

from gputop.base.hostlist import MAX_HOSTS
from gputop.cli.arguments import parse_arguments
from gputop.cli.main import main
from gputop.fleet.hostfile import read_hosts


@pytest.mark.parametrize(
    "content",
    [
        b"a\nn[1-2]\n",
        b"# nodes\r\na slots=8 max_slots = 8\r\n\r\nn1\tslots=8 # first\r\nn2",
        b"a:8\nn1:8\nn2:4\n",
        b"a\na\nn1\nn1\nn2\nn2\n",
        b"a 8\nn1\t8\nn2, 22\n",
        b"a 8 n1 8 n2 4\n",  # LSB_MCPU_HOSTS
        b"a 0,1 0 1\na 2,3 0 1\nn1 0\nn2 22,23\n",  # LSB_AFFINITY_HOSTFILE
        b"a 8 all.q@a.lan UNDEFINED\nn1 2 gpu.q@n1 0,0:0,1\nn2 4 n2.q <NULL>\n",  # PE_HOSTFILE
        b"a 8 all.q@a\nn1 8 all.q@n1 0-7\nn2 1 all.q@n2 0,3\n",
        b"a:4 binding=user:0,2 ifhn=a-ib\nn1:2:mlx5_0\nn2:2:mlx5_0:1\n",  # MPICH and MVAPICH
        b"// ranks\nrank 0=a slot=0:0-2\nrank 1 = n1 slot=1:0,1\nrank 2=n2 slot=0:*\n",
        "a\nn1,n2\n".encode("utf-16"),
        "a\nn1\nn2\n".encode("utf-8-sig"),
    ],
)
def test_host_files_of_launchers_are_read(tmp_path, content):
    (tmp_path / "hosts").write_bytes(content)
    assert read_hosts(tmp_path / "hosts") == ["a", "n1", "n2"]


@pytest.mark.parametrize(
    ("line", "hosts"),
    [
        ("a slots=8 port=2222", "ssh://a:2222"),
        ("n[1-2]:8 user=me", "me@n1 me@n2"),
        ("a username=me port=23", "ssh://me@a:23"),
        ("ssh://a:2222 slots=8 user=me", "ssh://me@a:2222"),
        ("me@a 8 me@b 8", "me@a me@b"),
        ("207 slots=8", "207"),
        ("fe80::1 8", "fe80::1"),
    ],
)
def test_a_host_file_keeps_users_and_ports(tmp_path, line, hosts):
    (tmp_path / "hosts").write_text(line)
    assert read_hosts(tmp_path / "hosts") == hosts.split()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *((f"n1:{port}", f"a port or a count.* ssh://n1:{port}") for port in (22, 443, 2222)),
        ("n1 2222", "a port or a count"),
        ("n1 8 gpu", "cannot tell the hosts from the counts"),
        ("8 n1", "cannot tell the hosts from the counts"),
        ("n1 np=8 bigmem", "'bigmem' follows a setting"),
        ("n1 port=x", "is not a host"),
        ("slots=8", "is not a host"),
    ],
)
def test_a_doubtful_line_is_refused(tmp_path, line, cause):
    (tmp_path / "hosts").write_text(f"a\n{line}\n")
    with pytest.raises(ValueError, match=f"line 2: .*{cause}"):
        read_hosts(tmp_path / "hosts")


def test_a_number_that_is_read_as_a_count_is_named_once(tmp_path, capfd):
    (tmp_path / "hosts").write_text("a:8\nb:8\n")
    assert parse_arguments(["--hostfile", str(tmp_path / "hosts")]).fleet.hosts == ("a", "b")
    (note,) = capfd.readouterr().err.splitlines()
    assert "a:8 is read as a count" in note


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--hostfile bad", "bad: line 2: '-oX' is not a host"),
        ("--hostfile empty", "it names no host"),
        ("--hostfile /dev/zero", "it is over 1 MiB"),
        ("--hostfile absent", "No such file"),
        (f"--host a[1-{MAX_HOSTS}] --host b", "over 1,024 hosts"),
        ("--job 1;id", "is not a job's id"),
        ("--job 0", "is not a job's id"),
        ("--job 1 --host a", "not both"),
        ("--host a --remote $(id)", "is not a path"),
        ("--host a --reach srun", "--reach needs --job"),
        ("--host a --demo", "--demo is for this host"),
        ("capture --job 1 711", "a PID needs a single --host"),
        ("capture --job 1 --round-up 10", "round-up needs iterations"),
    ],
)
def test_wrong_usage_reaches_no_host(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "bad").write_text("a\n-oX\n")
    (tmp_path / "empty").write_text("# none\n")
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert cause in capsys.readouterr().err
