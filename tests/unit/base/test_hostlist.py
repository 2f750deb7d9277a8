"""Lists of hosts, with Slurm's ranges."""

import pytest

from gputop.base.hostlist import expand_hostlist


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
