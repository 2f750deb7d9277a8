"""From made-up evidence to a verdict, through the same rounds as `gputop why` makes."""

import itertools

import pytest
from msgspec.structs import replace

from gputop.errors.failure import GputopError, make_failure
from gputop.model.ending import EndedProcess, Exhausted
from gputop.model.evidence import (
    DeadRank,
    NcclEvidence,
    NcclPeer,
    NcclState,
    Phase,
    ThreadEvidence,
    Wait,
)
from gputop.model.gpu import Alert, GpuState, Severity
from gputop.model.snapshot import Event
from gputop.present.verdict import lay_out_report
from gputop.service.client import why
from tests.fakes.evidence import (
    gpu,
    host,
    host_of_hung_job,
    rank,
    spinning,
    stuck,
    waiting,
    working,
)

DOWN = make_failure("collector_lost", cause="it has stopped")
THROTTLED = Alert("throttled", Severity.WARNING, "thermal slowdown", "It is too hot.")
NARROW = Alert("pcie_degraded", Severity.WARNING, "PCIe gen 5 x4", "Reseat it.")


class Host:
    """Gives each of its answers in turn, and then the last for ever. A look takes a second."""

    clock = 1.0

    def __init__(self, *answers):
        self.answers, self.asked = itertools.chain(answers, itertools.repeat(answers[-1])), []

    async def diagnose(self, pids, slurm_job, nccl):
        self.asked.append((list(pids), nccl))
        Host.clock = max(Host.clock, len(self.asked))
        if (answer := next(self.answers)) is DOWN:
            raise GputopError(answer)
        return answer


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(Host, "clock", 1.0)
    monkeypatch.setattr(why, "time", type("Time", (), {"monotonic": lambda: Host.clock}))


async def ask(*ranks, **fields):
    return await why.ask_why({"": Host(host(*ranks, **fields))})


def others(make, size, but, **fields):
    return [make(number, size, **fields) for number in range(size) if number != but]


def culprits(report):
    return [(each.host, each.rank) for each in report.culprits]


def nccl(*peers, collectives=90):
    return (NcclEvidence("1000 4f1c09aa", collectives, peers=peers),)


async def test_the_stuck_rank_is_named_among_hosts_at_the_first_look():
    second = Host(host(*(waiting(n, 16) for n in range(8, 16))))
    first = Host(host(stuck(6, 16), *(waiting(n, 16) for n in range(8) if n != 6)))
    report = await why.ask_why({"n1": first, "n2": second})
    assert report.message == (
        "Hung for at least 4 min. Rank 6 on n1 is in fetch_shard (train.py:88), asleep. "
        "The other 15 wait in all_reduce (train.py:52)."
    )
    assert [(each.host, each.pid, each.rank) for each in report.culprits] == [("n1", 706, 6)]
    assert [group.label for group in report.groups] == ["rank 6 on n1", "ranks 0-5, 7-15 on n1, n2"]
    assert [frame.function for frame in report.groups[0].frames] == ["fetch_shard", "main"]
    assert (first.asked, second.asked) == ([([], True)], [([], False)])


@pytest.mark.parametrize(
    ("odd", "looks"),
    [
        (stuck(1, 3, asleep_s=None), 10),  # the kernel does not say
        (stuck(1, 3, Wait.LOCK, asleep_s=None), 10),
        (stuck(1, 3, asleep_s=None, thread={"woke": True, "polls": True}), 2),  # the others tell
        (stuck(1, 3, Wait.STOPPED, asleep_s=None), 1),
        (stuck(1, 3, Wait.DEBUGGER, asleep_s=None), 1),
        (stuck(1, 3, Wait.NETWORK_FILE_SYSTEM), 1),
        (stuck(1, 3, Wait.REQUESTS), 1),  # the others are not waiting for orders
        (stuck(1, 3, thread={"phase": Phase.COMPILATION}), 1),
        (waiting(1, 3, "barrier", 70), 1),
    ],
)
async def test_it_watches_only_until_the_hang_is_proven(odd, looks):
    there = Host(host(odd, *others(waiting, 3, 1)))
    report = await why.ask_why({"": there})
    assert (report.verdict, culprits(report), len(there.asked)) == ("hung", [("n1", 1)], looks)


@pytest.mark.parametrize(
    ("odd", "rest", "verdict"),
    [
        (working(1, 3), waiting, "slow"),  # it evaluates, or runs a long kernel
        (working(1, 3, {"moved": False}), spinning, "slow"),
        (working(1, 3, {"phase": Phase.CHECKPOINT}, gpu=gpu(GpuState.IDLE)), spinning, "healthy"),
        (stuck(1, 3, thread={"phase": Phase.COMPILATION}, children_cpu_pct=80), waiting, "healthy"),
        (stuck(1, 3, Wait.DISK, 30, {"phase": Phase.CHECKPOINT}), spinning, "unknown"),
        (stuck(1, 3, Wait.DISK, None, {"woke": True, "progress": 9}), waiting, "slow"),
        (stuck(1, 3, Wait.NETWORK, None, {"woke": True, "progress": 9}), waiting, "slow"),
        (stuck(1, 3, Wait.NETWORK, 30), waiting, "unknown"),
        (stuck(1, 3, Wait.CHILD, 30), waiting, "unknown"),
        (stuck(1, 3, Wait.LOADER, None, children_cpu_pct=90), waiting, "slow"),
        (stuck(1, 3, Wait.LOCK, cpu_pct=100), waiting, "slow"),  # its holder is at work
        (stuck(1, 3, Wait.CHILD, io_bytes_per_s=1e7), waiting, "slow"),
    ],
)  # fmt: skip
async def test_a_rank_that_is_rightly_waited_for_is_no_hang(odd, rest, verdict):
    report = await ask(odd, *others(rest, 3, 1))
    assert (report.verdict, report.groups[0].ranks) == (verdict, (1,))


@pytest.mark.parametrize(
    "leader",
    [
        stuck(0, 3, Wait.REQUESTS),
        stuck(0, 3, Wait.QUEUE),
        stuck(0, 3, asleep_s=None, thread={"woke": True}),
    ],
)
async def test_a_server_whose_ranks_await_orders_is_idle(leader):
    report = await ask(leader, *others(waiting, 3, 0, call="broadcast_object_list"))
    assert (report.verdict, report.culprits) == ("idle", ())


@pytest.mark.parametrize(
    ("leader", "call", "verdict"),
    [
        (stuck(0, 3, Wait.REQUESTS), "work.wait", "idle"),
        (stuck(0, 3, Wait.QUEUE, is_serving=True), "recv", "idle"),
        (stuck(0, 3, Wait.QUEUE), "recv", "hung"),  # a pipeline whose prefetching has stopped
        (stuck(0, 3, Wait.QUEUE, is_training=True), "broadcast", "hung"),
    ],
)
async def test_calls_that_training_makes_too_need_a_leader_that_listens(leader, call, verdict):
    assert (await ask(leader, *others(waiting, 3, 0, call=call))).verdict == verdict


@pytest.mark.parametrize("fields", [{"polls": False}, {"polls": True, "written": 80}])
async def test_a_thread_that_may_wake_to_work_gets_longer(fields):
    thread = {"woke": True, "polls": fields["polls"]}
    odd = stuck(1, 2, asleep_s=None, thread=thread, written_bytes_per_s=fields.get("written", 0))
    assert (await ask(odd, waiting(0, 2, asleep_s=60))).verdict == "unknown"
    assert (await ask(odd, waiting(0, 2, asleep_s=130))).verdict == "hung"


async def test_a_locks_waiter_is_not_at_work_for_what_its_logger_reads():
    odd = stuck(1, 2, Wait.LOCK, io_bytes_per_s=1e6, children_cpu_pct=20, written_bytes_per_s=900)
    assert (await ask(odd, waiting(0, 2))).verdict == "hung"


async def test_a_loader_that_feeds_the_others_by_broadcast_is_no_server():
    leader = stuck(0, 3, Wait.QUEUE, thread={"phase": Phase.DATA_LOADING})
    assert (await ask(leader, *others(waiting, 3, 0, call="broadcast"))).verdict == "hung"


@pytest.mark.parametrize(
    ("process", "verdict"),
    [
        (stuck(0, None), "idle"),
        (stuck(0, None, Wait.REQUESTS), "idle"),
        (stuck(0, None, Wait.LOCK, is_serving=True), "hung"),
        (stuck(0, None, Wait.LOCK), "hung"),
        (stuck(0, None, Wait.DEAD_WORKER, related=(ThreadEvidence(pid=9),)), "hung"),
        (stuck(0, None, thread={"phase": Phase.DATA_LOADING}), "hung"),
        (stuck(0, None, None, thread={"frames": ()}, note="Run: sudo gputop why"), "unknown"),
        (spinning(0, None), "hung"),
        (spinning(0, None, state=GpuState.POLLING), "unknown"),
        (spinning(0, None, state=GpuState.POLLING, spinning_s=130), "hung"),
        (spinning(0, None, gpu=gpu(GpuState.SPINNING, sm_active_pct=None)), "unknown"),
        (spinning(0, None, state=GpuState.BUSY), "unknown"),  # as under MIG
        (working(0, None, {"moved": False}), "healthy"),
        (working(0, None, gpu=gpu(GpuState.IDLE)), "healthy"),
        (working(0, None, {"phase": Phase.DATA_LOADING}, gpu=gpu(GpuState.IDLE)), "slow"),
        (working(0, None, gpu=gpu(GpuState.WORKING, shares={9: 50})), "slow"),
        (working(0, None, gpu=gpu(GpuState.WORKING, alerts=(NARROW,))), "healthy"),
    ],
)
async def test_a_process_by_itself(process, verdict):
    assert (await ask(process)).verdict == verdict


async def test_a_pause_that_ends_is_slow_and_names_where_it_was():
    paused = host(stuck(1, 2, asleep_s=None), waiting(0, 2, asleep_s=None))
    report = await why.ask_why({"": Host(*[paused] * 4, host(working(0, 2), working(1, 2)))})
    assert (report.verdict, culprits(report)) == ("slow", [("n1", 1)])
    assert "at least 4 s, and then went on. The pause: Rank 1 is in fetch_shard" in report.message


async def test_a_step_that_falls_between_two_looks_is_seen():
    def look(steps):
        return host(stuck(1, 2, asleep_s=None), waiting(0, 2, asleep_s=None, steps=steps))

    report = await why.ask_why({"": Host(*(look(number // 3) for number in range(20)))})
    assert report.verdict == "slow"


async def test_a_rank_that_has_only_just_come_to_wait_limits_the_time():
    report = await ask(stuck(1, 2), waiting(0, 2, asleep_s=30))
    assert (report.verdict, report.still_s) == ("hung", 30)


async def test_of_two_ranks_the_one_in_a_barrier_has_run_ahead():
    assert culprits(await ask(waiting(0, 2), waiting(1, 2, "barrier", 70))) == [("n1", 1)]


async def test_ranks_on_hosts_that_were_not_asked_may_be_at_work():
    report = await ask(*(waiting(n, 16, local_ranks=(0, 8)) for n in range(8)))
    assert (report.verdict, report.culprits) == ("unknown", ())
    assert report.missing_ranks == tuple(range(8, 16))
    assert "Ranks 8-15 were not seen" in report.message and "--host" in report.advice[0]


@pytest.mark.parametrize(
    ("second", "words"), [(DOWN, "cannot be reached"), (host(), "runs no rank")]
)
async def test_a_host_without_its_ranks_may_be_the_cause(second, words):
    report = await why.ask_why({"n1": Host(host(waiting(0, 2))), "n2": Host(second)})
    assert (report.verdict, culprits(report)) == ("hung", [("n2", None)])
    assert f"n2 {words}, and may be the cause" in report.message
    assert [each.host for each in report.unreachable] == (["n2"] if second is DOWN else [])


async def test_a_rank_that_is_on_none_of_a_slurm_jobs_hosts_is_the_culprit():
    there = Host(host(*others(waiting, 4, 2)))
    report = await why.ask_why({"n1": there}, slurm_jobs={"n1": "812"})
    assert (report.verdict, culprits(report)) == ("hung", [(None, 2)])


def ended(pid, time, **fields):
    process = EndedProcess(pid=pid, uid=1000, rank=pid - 700, rank_group="4f1c09aa", **fields)
    return Event(time, "process_ended", Severity.INFO, "", 0, pid, process=process)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "Rank 2 was not found running."),
        ({"dead": (DeadRank("1000 4f1c09aa", 702, -9),)}, "Rank 2 was killed by SIGKILL."),
        ({"ended": (ended(702, 0, out_of_memory=Exhausted.HOST),)}, "Probably out of memory"),
    ],
)
async def test_a_rank_that_has_gone_is_the_culprit(fields, words):
    report = await ask(*others(spinning, 4, 2, local_ranks=(0, 4)), **fields)
    assert (report.verdict, culprits(report), report.missing_ranks) == ("hung", [("n1", 2)], (2,))
    assert words in report.message


async def test_nccl_names_the_rank_without_stacks_or_gpu_figures():
    blind = {
        "thread": {"frames": (), "is_running": True},
        "gpu": gpu(GpuState.BUSY),
        "note": "sudo",
    }
    late = NcclPeer("10.0.0.1", 702, 2, NcclState.BEHIND, True, "all_reduce")
    report = await ask(*(rank(n, 4, **blind) for n in range(4)), nccl=nccl(late))
    assert (report.verdict, culprits(report), report.notes) == ("hung", [("n1", 2)], ("sudo",))
    assert "By NCCL's count, rank 2 has not joined all_reduce." in report.message


@pytest.mark.parametrize(
    ("state", "verdict"), [(NcclState.UNRESPONSIVE, "hung"), (NcclState.BEHIND, "unknown")]
)
async def test_nccl_names_a_rank_of_another_host(state, verdict):
    peer = NcclPeer("10.0.0.2", 41, 1, state, False)
    report = await ask(spinning(0, 2), nccl=nccl(peer))
    assert (report.verdict, culprits(report)) == (verdict, [("10.0.0.2", 1)])


async def test_collectives_that_nccl_counts_are_progress():
    ranks = [spinning(n, 2, state=GpuState.POLLING) for n in range(2)]
    there = Host(*(host(*ranks, nccl=nccl(collectives=count)) for count in range(20)))
    assert (await why.ask_why({"": there})).verdict == "healthy"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"peer_wait_pct": 5}, "It waits 5% of the time, and the others 60%."),
        ({"gpu": gpu(GpuState.WORKING, utilization_pct=40), "cpu_limited_pct": 55}, "CPU limit"),
        ({"gpu": gpu(GpuState.WORKING, sm_clock_mhz=1200, alerts=(THROTTLED,))}, "is throttled"),
        ({"gpu": gpu(GpuState.WORKING, shares={41: 48})}, "is shared with process 41."),
        ({"gpu": gpu(GpuState.WORKING, alerts=(NARROW,))}, "slow link (PCIe gen 5 x4)"),
    ],
)
async def test_a_rank_that_lags_is_named_with_its_cause(fields, words):
    report = await ask(working(2, 4, **fields), *others(working, 4, 2))
    assert (report.verdict, culprits(report)) == ("slow", [("n1", 2)])
    assert words in report.message
    assert report.advice == ("For the lines that cost most: gputop capture 702",)


async def test_a_lag_of_one_look_is_chance():
    looks = (host(working(n, 4, peer_wait_pct=5), *others(working, 4, n)) for n in range(4))
    assert (await why.ask_why({"": Host(*looks)})).verdict == "healthy"


async def test_two_jobs_with_one_port_and_size_are_kept_apart_and_the_worse_leads():
    hosts = {
        "n1": Host(host(working(0, 2), working(1, 2))),
        "n2": Host(host(stuck(0, 2), waiting(1, 2))),
    }
    report = await why.ask_why(hosts)
    assert [(job.verdict, job.hosts) for job in report.jobs] == [
        ("hung", ("n2",)),
        ("healthy", ("n1",)),
    ]
    assert (await why.ask_why(hosts, [700], home="n1")).verdict == "healthy"


async def test_ranks_that_inherit_one_number_are_known_by_their_pids():
    twins = (replace(each, rank=0) for each in (stuck(0, 2), waiting(1, 2)))
    report = await ask(*twins)
    assert (report.missing_ranks, report.culprits[0].rank) == ((), None)
    assert "Process 700 is in fetch_shard" in report.message


async def test_an_ended_rank_points_to_the_sibling_that_ran_out_of_memory():
    ends = ended(702, 90, out_of_memory=Exhausted.GPU), ended(700, 95)
    there = Host(host(ended=ends, unknown_pids=(700,), time=155))
    report = await why.ask_why({"": there}, [700])
    assert (report.verdict, culprits(report)) == ("ended", [("n1", 2)])
    assert "ended 60 s ago" in report.message and "Probably out of memory" in report.message
    assert (await why.ask_why({"": there})).ended.pid == 702


async def test_what_ends_or_is_cut_off_while_it_is_watched_is_reported():
    paused = host(stuck(0, None, Wait.LOCK, None))
    assert (
        await why.ask_why({"": Host(paused, host(unknown_pids=(700,)))}, [700])
    ).verdict == "ended"
    assert (await why.ask_why({"n1": Host(paused, DOWN)})).verdict == "unknown"


async def test_nothing_to_tell_of_comes_with_its_reason():
    assert "No job of yours" in (await ask()).message
    for there, code in ((host(unknown_pids=(7,)), "end_not_seen"), (DOWN, "collector_lost")):
        with pytest.raises(GputopError) as raised:
            await why.ask_why({"": Host(there)}, [7])
        assert raised.value.failure.code == code


async def test_the_answer_on_512_ranks_fits_one_screen():
    hosts = {f"node{n}": Host(host_of_hung_job(n, 64, culprit=77)) for n in range(64)}
    report = await why.ask_why(hosts)
    assert (culprits(report), len(report.groups)) == ([("node9", 77)], 9)
    rows = sum(
        len(line.text) // 70 + 1 if line.role.is_prose else 1 for line in lay_out_report(report)
    )
    assert rows < 24


@pytest.mark.parametrize(
    ("unrecorded_s", "ending"),
    [(0, "on its GPUs 6 h ago."), (600, "6 h ago. No collector ran for 10 min of that.")],
)
async def test_the_history_says_when_a_hung_job_last_worked(unrecorded_s, ending):
    idle = gpu(GpuState.IDLE, since_work_s=6 * 3600, unrecorded_s=unrecorded_s)
    report = await ask(stuck(0, 2, gpu=idle), waiting(1, 2, gpu=idle))
    assert report.verdict == "hung" and report.message.endswith(ending)
