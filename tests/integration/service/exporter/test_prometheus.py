"""The page, the dashboard and the rules, before a real Prometheus."""

import asyncio
import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

from gputop.cli.arguments import parse_arguments
from tests.fakes.machine import ROOT, wait_for
from tests.support.paths import DATA
from tests.support.scraping import fetch, free_port, with_everything

RULES = ROOT / "deploy/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
# What the panels of NVIDIA's dashboard for dcgm-exporter select.
NVIDIAS = ("DEV_GPU_TEMP", "DEV_POWER_USAGE", "DEV_SM_CLOCK", "DEV_GPU_UTIL", "DEV_FB_USED")
NVIDIAS += ("PROF_PIPE_TENSOR_ACTIVE",)

needs_prometheus = pytest.mark.skipif(
    not all(map(shutil.which, ("prometheus", "promtool"))),
    reason="needs prometheus and promtool: apt install prometheus",
)


def promtool(*arguments, page=""):
    result = subprocess.run(["promtool", *arguments], input=page, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@contextmanager
def prometheus(folder, target):
    """Gives a function that calls its API."""
    scrapes = {"job_name": "gputop", "static_configs": [{"targets": [target]}]}
    times = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = {"global": times, "rule_files": [str(RULES)], "scrape_configs": [scrapes]}
    (folder / "config.yml").write_text(json.dumps(config))
    port, log = free_port(), folder / "log"
    flags = "--config.file=config.yml", "--storage.tsdb.path=data"
    command = ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"]

    def ask(path, **parameters):
        answer = json.loads(fetch(port, f"/api/v1/{path}?{urlencode(parameters)}")[1])
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    with log.open("w") as file, subprocess.Popen(command, cwd=folder, stderr=file) as process:
        try:
            wait_for(lambda: "ready to receive" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield ask
        finally:
            process.kill()


async def troubled(node):
    """Gives a page with every metric that a working driver can lead to."""
    node.xids.append((1, 79))
    node.step = 1000
    for _ in range(3):
        page = await node.tick(with_everything)
    return page


def check_queries(folder, target):
    def expanded(text):
        text = text.replace("$instance", target).replace("$gpu", ".*")
        return text.replace("$__rate_interval", "1m")

    with prometheus(folder, target) as ask:

        def query(text):
            return ask("query", query=expanded(text))["result"]

        wait_for(lambda: query("count_over_time(up[1m]) > 1"), 60)
        (scraped,) = ask("targets")["activeTargets"]
        assert (scraped["health"], scraped["lastError"]) == ("up", "")
        targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
        assert len(targets) > 30
        for each in targets:
            wanted = set(re.findall(r"{{(\w+)}}", each.get("legendFormat", "")))
            assert any(wanted <= row["metric"].keys() for row in query(each["expr"])), each
        stats = [panel for panel in DASHBOARD["panels"] if panel["type"] == "stat"]
        shown = [query(panel["targets"][0]["expr"])[0]["value"][1] for panel in stats[:4]]
        assert shown == ["8", "0", "1", "0"]
        for variable, count in zip(DASHBOARD["templating"]["list"][1:], (1, 8), strict=True):
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert len(ask(f"label/{label}/values", **{"match[]": expanded(series)})) == count
        for name in NVIDIAS:
            rows = query(f'DCGM_FI_{name}{{instance=~"$instance", gpu=~"$gpu"}}')
            assert len({row["metric"]["gpu"] for row in rows}) == 8, name
        assert query("rate(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION[1m])")

        def alerts():
            found = (alert["labels"] for alert in ask("alerts")["alerts"])
            return {(labels["alertname"], labels["gpu"], labels["severity"]) for labels in found}

        wait_for(lambda: len(alerts()) >= 3)
        assert alerts() == {
            ("GpuXidError", "1", "critical"),  # which came before the first scrape
            ("GpuThrottled", "2", "warning"),
            ("GpuHeldButIdle", "6", "info"),
        }


@needs_prometheus
async def test_prometheus_scrapes_us_and_answers_the_dashboards_and_the_rules(node, tmp_path):
    await troubled(node)
    await asyncio.to_thread(check_queries, tmp_path, f"127.0.0.1:{node.port}")


@needs_prometheus
async def test_promtool_objects_only_to_two_of_dcgm_exporters_own_names(node):
    page = await troubled(node)
    assert promtool("check", "metrics", page=(await node.scrape("gputop")).text) == (0, "")
    status, remarks = promtool("check", "metrics", page=page.text)
    assert status == 3  # advice on style; a page that cannot be parsed gives 1
    assert all(remark.startswith("DCGM_FI_") for remark in remarks.splitlines())
    renamed = page.text.replace("modelName=", "model=").replace("REPLAY_COUNTER", "REPLAYS")
    assert promtool("check", "metrics", page=renamed) == (0, "")


@needs_prometheus
def test_promtool_passes_the_rules_and_their_tests():
    tests = DATA / "alerts_test.yml"
    for command in (("check", "rules", "--lint-fatal", RULES), ("test", "rules", tests)):
        status, said = promtool(*command)
        assert (status, "SUCCESS" in said) == (0, True), said
    named = re.findall(r"- alert: (\w+)", RULES.read_text())
    assert set(named) == set(re.findall(r"alertname: (\w+)", tests.read_text()))


async def test_the_rules_use_only_metrics_that_exist(node):
    assert set(re.findall(r"gputop_\w+", RULES.read_text())) <= (await troubled(node)).names


@pytest.mark.parametrize(("name", "key"), [("Dockerfile", "CMD"), ("daemonset.yml", "args:")])
def test_a_containers_command_opens_the_port_that_it_declares(name, key):
    text = (ROOT / "deploy" / name).read_text()
    address = parse_arguments(json.loads(re.search(rf"{key} (\[.*\])", text)[1])).prometheus
    assert address == ("", int(re.search(r"(?:EXPOSE|containerPort:) (\d+)", text)[1]))
