"""dynolog's flags, and who a caller is taken for."""

from ipaddress import ip_network
from pathlib import Path

import pytest

from gputop.cli.arguments import parse_arguments
from gputop.service.dyno import caller


@pytest.mark.parametrize(
    ("words", "port", "report_s"),
    [
        ("", None, None),
        ("--enable_ipc_monitor", 1778, None),
        ("-enable_ipc_monitor=true --port 1800", 1800, None),
        ("--enable_ipc_monitor --noenable_ipc_monitor --use_JSON", None, 60),
        ("--enable_ipc_monitor=false --use_JSON --enable_gpu_monitor", None, 10),
        ("--use_prometheus=false --noenable_perf_monitor", None, None),
        ("--dyno-port 9 --port=8 --perf_monitor_reporting_interval_s=5", 9, None),
    ],
)
def test_dynologs_flags(words, port, report_s):
    options = parse_arguments(["serve", *words.split()])
    assert (options.dyno_port, options.json_interval_s) == (port, report_s)


@pytest.mark.parametrize(
    ("words", "address"),
    [
        ("--use_prometheus", ("127.0.0.1", 8080)),
        ("--use_prometheus --prometheus_address=[::] --prometheus_port 81", ("::", 81)),
        ("--use_prometheus --prometheus :9400", ("", 9400)),
        ("--use_prometheus=false --prometheus_port=81", None),
    ],
)
def test_dynologs_exporter_becomes_ours(words, address):
    assert parse_arguments(["serve", *words.split()]).prometheus == address


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_flag_file(tmp_path, encoding):
    (inner := tmp_path / "a b").write_text("--port 1900")
    text = f"# tracing\r\n\r\n  --enable_ipc_monitor \r\n--flagfile={inner}\r\n"
    (tmp_path / "flags").write_bytes(text.encode(encoding))
    assert parse_arguments(["serve", f"--flagfile={tmp_path}/flags"]).dyno_port == 1900


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("--dcgm_standalone_address=x", "line 1: --dcgm_standalone_address is a flag of dynolog's"),
        ("\n--enable_perf_monitor", "Use perf stat"),
        ("--otlp_endpoint=x", "--use_JSON"),
        ("--use_prometheus\n--prometheus_port=0", "--prometheus_port is a whole number"),
        ("--port=70000", "from 1 to 65535"),
        ("--use_JSON=maybe", "true or false"),
        ("--port", "needs a value"),
        ("--what", "unrecognized"),
        ("--flagfile=flags", "8 deep"),
        ("--flagfile=missing", "No such file"),
        ("#" * 70_000, "over 64 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_flag_that_is_refused_says_what_to_do(tmp_path, monkeypatch, capsys, content, said):
    monkeypatch.chdir(tmp_path)
    Path("flags").write_text(content)
    with pytest.raises(SystemExit):
        parse_arguments(["serve", "--flagfile", "flags"])
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("address", "uid"), [("198.51.100.7", 0), ("203.0.113.7", None), ("127.0.0.1", None)]
)
async def test_a_caller_with_no_socket_here_counts_only_from_a_named_network(address, uid):
    networks = [ip_network("198.51.100.0/24"), ip_network("127.0.0.0/8")]
    ends = (caller.parse_endpoint((address, port)) for port in (1, 2))
    assert await caller.CallerResolver(networks).find_uid(*ends) == uid
