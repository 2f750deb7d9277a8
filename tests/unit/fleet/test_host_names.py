"""Host lists, host files and the commands that are made of them."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.base.hostlist import MAX_HOSTS, expand_hostlist
from gputop.cli.arguments import parse_arguments
from gputop.cli.main import main
from gputop.fleet.hostfile import read_hosts
from gputop.fleet.routes import SrunRoute, SshRoute


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a,b, a", "a b"),
        ("node[08-10]", "node08 node09 node10"),
        ("n[9-10,15],me@gpu.example.org", "n9 n10 n15 me@gpu.example.org"),
        ("r[1-2]n[1,3]-ib", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"),
        ("10.0.0.[1-2] fe80::1", "10.0.0.1 10.0.0.2 fe80::1"),
        ("2001:0:0:0:0:0:0:1,207, 208", "2001:0:0:0:0:0:0:1 207 208"),
        ("ssh://me@n[1-2]:2222", "ssh://me@n1:2222 ssh://me@n2:2222"),
    ],
)
def test_ranges_are_slurms(text, hosts):
    assert expand_hostlist(text) == hosts.split()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (bad, "is not a host")
            for bad in ("-oProxyCommand=x", "me@-F", "-l@a", "$(id)", "a`b`", "a|b", "%h", "é")
        ),
        ("a\x1b[2J", "is not a host"),
        ("n[1-3", "is not a host"),
        ("x" * 256, "is not a host"),
        ("n[3-1]", "is not a range"),
        ("n[a-c]", "is not a range"),
        ("n[]", "is not a range"),
        ("node:2222", "a port or a count.* ssh://node:2222.* node slots=2222"),
        ("a:8,b:8", "the 8 after a could be a port or a count"),
        ("node1 8", "the 8 after node1 could be a port or a count"),
        ("node:ssh", "is not a host"),
        ("ssh://-oX:22", "is not a host"),
        ("ssh://a/b", "is not a host"),
        ("ssh://a:65536", "a port outside"),
        ("n[1-999999999]", "over 1,024 hosts"),
        ("n" + "[1-9]" * 200, "over 1,024 hosts"),
        ("a[1-600],b[1-600]", "over 1,024 hosts"),
    ],
)
def test_a_bad_list_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        expand_hostlist(text)
    assert str(raised.value).isprintable()


@given(st.text("an-_.@:,[]019 $;'\"%\n=/", max_size=12))
def test_a_name_that_passes_is_no_option_and_no_shell_code(text):
    try:
        names = expand_hostlist(text)
    except ValueError:
        names = []
    for name in names:
        assert shlex.quote(name) == name
        assert not any(part.startswith("-") for part in name.split("@"))
        *options, dashes, host, script = SshRoute(name).command(None, 1)
        assert (options[0], dashes, host) == ("ssh", "--", name)
        assert script == SshRoute("other").command(None, 1)[-1]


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
    assert parse_arguments(["--hostfile", str(tmp_path / "hosts")]).host == ["a", "b"]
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


@pytest.mark.parametrize("remote", [None, "~/my env/gputop"])
def test_the_login_shell_finds_gputop(tmp_path, monkeypatch, remote):
    (program := tmp_path / (remote or "~/.local/bin/gputop")[2:]).parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "$@"')
    program.chmod(0o755)
    script = SshRoute("a").command(remote, 0.5)[-1]
    said = subprocess.check_output(["/bin/sh", "-c", script], env={"HOME": tmp_path, "PATH": "/-"})
    assert said == b"serve --stdio -i 0.5\n"


@pytest.mark.parametrize(
    ("status", "stderr", "code"),
    [
        (
            1,
            "srun: error: Task launch failed: Communication connection failure",
            "host_unreachable",
        ),
        (1, "srun: error: Unable to create step: Access/permission denied", "step_refused"),
        (0, "gputop: The config is bad.\ngputop-status 1\n", "host_failed"),
    ],
)
def test_a_step_that_fails_is_explained(status, stderr, code):
    assert SrunRoute("a", "7").explain_failure(status, stderr).code == code


def test_a_step_takes_no_options_from_the_allocation_that_gputop_runs_in(monkeypatch):
    for name in ("SLURM_NTASKS", "SRUN_CPUS_PER_TASK", "SLURMD_DEBUG", "SLURM_CONF"):
        monkeypatch.setenv(name, "8")
    kept = [
        name for name in SrunRoute("a", "7").environment() if name.startswith(("SLURM", "SRUN"))
    ]
    assert kept == ["SLURM_CONF"]
