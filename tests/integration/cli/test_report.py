import json

from tests.support.chrome_files import document, kernel


def test_a_pipe_is_read(machine):
    process = machine.start("report", "-", "--json", stdin=-1)
    assert json.loads(process.communicate(document([kernel()]).decode())[0])["kernel_count"] == 1
