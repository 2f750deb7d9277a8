"""gputop's commands as child processes."""

import gzip
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def start(job: Any, window: str, *options: str, prefix: Any = (), **keywords: Any) -> Any:
    command = [*prefix, "gputop", "capture", str(job.pid), "--json", "-d", window, *options]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **keywords)


def wait_for_window(gputop: Any) -> None:
    assert any("recording" in line for line in gputop.stderr), gputop.stdout.read()


def result(gputop: Any) -> Any:
    return json.loads(gputop.communicate(timeout=60)[0])["captures"][0]


def saved(capture: Any) -> Any:
    return json.loads(gzip.decompress(Path(capture["file"]).read_bytes()))


def events(capture: Any, category: str) -> list[Any]:
    return [event for event in saved(capture)["traceEvents"] if event.get("cat") == category]


def gputop_json(*arguments: object, prefix: Any = ()) -> Any:
    command = [*prefix, "gputop", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=60).stdout)


@contextmanager
def serving(*arguments: str) -> Iterator[Any]:
    command = ["gputop", "serve", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            assert "listening" in server.stderr.readline()
            yield server
        finally:
            server.terminate()
