"""`--replay` and `--csv`."""

import csv
import io
import json

from tests.fakes.host import START, recorded

LINES = recorded(2, 3, 5)


def test_a_saved_stream_replays_whole_even_with_its_last_line_cut(machine):
    machine.job()
    saved = machine.run("--json", "-n", 3, "-i", "0.1").stdout
    (machine.folder / "log").write_text(saved + saved[:500])
    result = machine.run("--replay", "log", "--json")
    assert [json.loads(line) for line in result.stdout.splitlines()] == [
        json.loads(line) | {"recording": True} for line in saved.splitlines()
    ]
    assert result.returncode == 0
    assert result.stderr.startswith("gputop: Skipped 1 line with no whole snapshot (")
    assert machine.run("--replay", "log").stdout.startswith("RECORDING")


def test_csv_has_a_row_for_each_gpu_and_sample_with_the_json_keys(machine):
    (machine.folder / "log").write_bytes(LINES)
    rows = list(csv.DictReader(io.StringIO(machine.run("--replay", "log", "--csv").stdout)))
    assert [(float(row["time"]) - START, row["index"]) for row in rows] == [
        (second, index) for second in range(1, 6) for index in "01"
    ]
    gpu = json.loads(LINES.splitlines()[0])["gpus"][0]
    for key, value in gpu.items():
        cell = rows[0][key]
        assert (cell if isinstance(value, str) else json.loads(cell or "null")) == value
    live = list(
        csv.DictReader(io.StringIO(machine.run("--csv", "-n", 2, "-i", 0.1, "-g", 1).stdout))
    )
    assert [(row["index"], row["power_w"]) for row in live] == [("1", "643.4")] * 2
