"""Lines, modules and operators of real jobs that were not started for gputop."""

import os
import shutil
import time

import pytest

from tests.gpu.commands import gputop_json, saved
from tests.gpu.rig import JOBS as JOB_FOLDER
from tests.gpu.rig import MODELS
from tests.support.tracing import trace_of

JOBS = (*MODELS, "decode", "plain", "jax", "item", "pageable", "loader", "eager")


def source(place):
    """The text of a line in one of the jobs, read here."""
    assert place["file"].startswith(str(JOB_FOLDER)), place
    with open(place["file"]) as file:
        text = file.read().split("\n")[place["line"] - 1].strip()
    assert place["text"] in (text, None)
    return text


def capture(job, *options):
    job.order("resume")
    time.sleep(0.3)
    (result,) = gputop_json("capture", job.pid, *options)["captures"]
    job.order("pause")
    assert "error" not in result, result
    if keep := os.environ.get("GPUTOP_TEST_KEEP"):
        name = "-".join([*job.process.args[1:], *options]).replace(".py", "") or "plain"
        shutil.copy(result["file"], f"{keep}/{name}.json.gz")
    return result["report"] | {"file": result["file"]}


def shares(report):
    """The percentage of GPU time at each of the job's lines."""
    found = {}
    for total in report["lines"]:
        text = source(total) if total["file"] else None
        found[text] = found.get(text, 0) + total["share_pct"]
    print(*(f"{share:5.1f}% {text}" for text, share in found.items()), *report["notes"], sep="\n")
    print("step", report["step"] and (report["step"]["period_us"], report["step"]["count"]))
    print("with text:", sum(bool(total["text"]) for total in report["lines"]))
    return found


def module_times(report):
    times = {}
    for module in filter(lambda module: module["name"], report["modules"]):
        times[module["name"]] = module["gpu_us"]
        times |= {f"{module['name']} {each['name']}": each["gpu_us"] for each in module["layers"]}
    return times


def test_transformers_training_has_lines_and_modules_as_torch_profiler_does(jobs, tmp_path):
    job = jobs["llama"]
    for _ in range(3):  # each begins elsewhere in a step
        report = capture(job)
        in_modules = sum(module["share_pct"] for module in report["modules"] if module["name"])
        print(
            f"{100 - shares(report).get(None, 0):.2f}% with a line, {in_modules:.2f}% in a module"
        )
        assert min(100 - shares(report).get(None, 0), in_modules) >= 95
        assert report["lines"][0]["backward_us"] > report["lines"][0]["forward_us"]
    ours = capture(job, "--iterations", "3", "--shapes")
    job.order(f"stacks 3 {tmp_path}/peer.json")
    peer = gputop_json("report", tmp_path / "peer.json")
    assert ours["kernel_count"] == peer["kernel_count"]
    theirs = sorted(module_times(peer).items(), key=lambda item: -item[1])[:10]
    ratios = {name: module_times(ours)[name] / us for name, us in theirs}
    print(*(f"{name}: {us:.0f} us, ours {ratios[name]:.3f}" for name, us in theirs), sep="\n")
    assert len(ratios) == 10
    assert all(abs(ratio - 1) < 0.05 for ratio in ratios.values())

    def rates(report):
        return {
            str(t["shapes"]): t["tflops"] for t in report["shapes"] if t["operator"] == "aten::mm"
        }

    print(*(f"{t['operator']} {t['shapes']} {t['tflops']}" for t in ours["shapes"][:12]), sep="\n")
    assert rates(ours) == pytest.approx(rates(peer), rel=0.1)
    assert any(t["tflops"] for t in ours["shapes"] if "attention" in (t["operator"] or ""))


def test_a_job_that_has_run_torch_profiler_has_lines_too(jobs, tmp_path):
    job = jobs["llama"]
    job.order(f"stacks 2 {tmp_path}/before.json")
    for _ in range(4):
        assert shares(capture(job, "-d", "400ms")).get(None, 0) < 5
    job.order(f"stacks 2 {tmp_path}/after.json")
    before, after = (gputop_json("report", tmp_path / f"{n}.json") for n in ("before", "after"))
    assert after["kernel_count"] == before["kernel_count"]
    assert after["launches"]["unrecorded_count"] == 0
    job.finish()


def test_the_window_extends_to_three_long_steps_unless_a_duration_is_given(jobs):
    report = capture(job := jobs["slow-llama"])
    assert shares(report).get(None, 0) < 5
    assert report["step"]["count"] in (3, 4)
    assert report["step"]["period_us"] > 200_000
    info = saved(capture(job, "-d", "700ms"))["gputop"]["capture"]
    assert (info["end_ns"] - info["start_ns"]) / 1e9 == pytest.approx(0.7, abs=0.05)
    job.finish()


@pytest.mark.parametrize(
    ("name", "line", "least_pct", "module"),
    [
        ("generate", "tokens = model.generate(", 99, "LlamaMLP"),
        ("resnet", "output = network(batch)", 90, "Bottleneck"),
        ("compiled", "output = network(batch)", 70, None),
        ("threads", "return batch.cumsum(0)", 1, "Linear"),
        ("decode", "graph.replay()", 99, None),
        ("plain", "heat::diffuse<<<", 20, None),
        ("jax", "", 50, None),
    ],
)
def test_each_kind_of_job_has_its_line(jobs, name, line, least_pct, module):
    report = capture(jobs[name], *["--shapes"] * (name == "resnet"))
    found = shares(report)
    assert sum(share for text, share in found.items() if text and text.startswith(line)) > least_pct
    assert found.get(None, 0) < 5 or name == "jax"
    assert not module or module in module_times(report)
    if name == "resnet":
        rates = [t["tflops"] for t in report["shapes"] if "convolution" in (t["operator"] or "")]
        assert all(rates) and max(rates) < 1000, rates
    if name == "compiled":
        assert any("gelu" in (total["operator"] or "") for total in report["shapes"])
    jobs[name].finish()


@pytest.mark.parametrize(
    ("name", "kind", "lines"),
    [
        ("item", "host_sync", ("loss.item()", "(scores.argmax(-1) == labels).sum().item()")),
        ("pageable", "pageable_copy", ('return samples.to("cuda")',)),
        ("loader", "host_gap", ("return resident[next(order)",)),
        ("save", None, ("torch.save(",)),
        ("eager", "launch_bound", ("x.",)),
    ],
)
def test_the_top_finding_is_at_the_planted_line(jobs, name, kind, lines):
    finding = capture(jobs[name])["findings"][0]
    print(finding["kind"], finding["where"], finding["evidence"])
    assert kind in (finding["kind"], None)
    assert source(finding["where"]).startswith(lines)


def test_a_window_that_ends_inside_a_long_copy_spoils_no_later_id(jobs):
    job = jobs["eager"]
    trace_of(job, "steps 1", during=lambda: job.send("blocked 2"), seconds=0.1)
    job.answer()
    trace = trace_of(job, "steps 2", seconds=0.1)
    assert (len(set(trace.correlation)), trace.info.notes) == (120, ())
    job.finish()
