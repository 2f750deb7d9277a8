import csv
import io

from gputop.model.gpu import Gpu
from gputop.model.snapshot import Snapshot
from gputop.present.monitor.snapshot_csv import CsvWriter


def test_csv_text_is_never_a_formula():
    file = io.StringIO()
    CsvWriter(file).write(
        Snapshot(time=1, host="=1+1", gpus=(Gpu(0, "@x", 'a,"b"', temperature_c=-5),))
    )
    (row,) = csv.DictReader(io.StringIO(file.getvalue()))
    assert [row[key] for key in ("host", "uuid", "name", "temperature_c")] == [
        "'=1+1",
        "'@x",
        'a,"b"',
        "-5",
    ]
