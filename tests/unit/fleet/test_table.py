"""Outliers, and the order of hosts."""

from msgspec.structs import replace

from gputop.diagnose.outliers import SmoothedGpuMetrics, find_outliers
from gputop.errors.failure import make_failure
from gputop.present.monitor.host_rows import HOST_COLUMNS, HostRow, sort_host_rows
from tests.fakes.fleet import sample_of

COLUMNS = {column.name: column for column in HOST_COLUMNS}


def host(loads, job="1"):
    one = sample_of(1, 0)
    return replace(
        one,
        gpus=tuple(replace(one.gpus[n], utilization_pct=load) for n, load in enumerate(loads)),
        processes=tuple(replace(p, slurm_job=job) for p in one.processes),
    )


def outliers_among(**samples):
    recent = {name: SmoothedGpuMetrics() for name in samples}
    for name, snapshots in samples.items():
        for snapshot in snapshots:
            recent[name].add(snapshot)
    return find_outliers(recent)


def test_a_gpu_is_compared_with_its_own_job_on_all_hosts():
    found = outliers_among(
        a=[host([98, 97])], b=[host([98, 40, None])], c=[host([20, 21, 22], "2")]
    )
    assert found == {"b": {1: "util 40% vs 98%"}}


def test_a_pause_an_even_split_and_a_pair_make_no_outlier():
    busy, pausing = host([98, 98, 98, 98]), host([98, 98, 98, 0])
    assert outliers_among(a=[busy, pausing]) == {}
    assert list(outliers_among(a=[busy, pausing, pausing])["a"]) == [3]
    assert outliers_among(a=[host([98, 98, 5, 5])]) == outliers_among(a=[host([98, 5])]) == {}


def test_trouble_comes_first_and_a_silent_host_has_no_metrics():
    rows = [
        HostRow("n10", host([50])),
        HostRow("n9", host([90])),
        HostRow("new"),
        HostRow("odd", host([10]), outliers={0: "util 10% vs 98%"}),
        HostRow("hot", sample_of(5, 0)),
        HostRow("slow", host([99]), make_failure("host_slow", host="slow", time="5 s")),
        HostRow("ecc", sample_of(11, 0)),
    ]

    def order(name, reverse=False):
        return " ".join(row.label for row in sort_host_rows(rows, COLUMNS[name], reverse))

    assert order("status") == "ecc slow hot odd new n9 n10"
    assert order("host", True) == "slow odd new n10 n9 hot ecc"
    assert order("util").endswith("n9 n10 odd new slow")
    assert order("util", True).startswith("odd n10 n9")
    assert order("util", True).endswith("new slow")
    assert (COLUMNS["util"].format(rows[5]), rows[5].status) == ("-", "! has sent nothing for 5 s")
