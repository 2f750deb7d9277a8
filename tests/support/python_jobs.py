"""Stand-in jobs in real Pythons, and the lines that their kernels are given."""

import os
import subprocess
import sys
import textwrap
from collections import defaultdict

from gputop.stacks.frames import find_line
from tests.fakes import machine as fakes


def pythons(variable="GPUTOP_TEST_PYTHONS"):
    """This Python, and those that the variable lists."""
    return [sys.executable, *filter(None, os.environ.get(variable, "").split(":"))]


def python_id(python):
    return "ours" if python == sys.executable else os.path.basename(python.rpartition("/bin/")[0])


def _sanitizer_variables():
    """Python was built without the sanitizer, so its runtime is loaded first."""
    flags = " ".join(fakes.CC)
    if "-fsanitize" not in flags:
        return {}
    names = "libtsan.so" if "thread" in flags else "libasan.so"
    path = subprocess.check_output(["gcc", f"-print-file-name={names}"], text=True).strip()
    return {"LD_PRELOAD": f"{path}:libstdc++.so.6", "PYTHONMALLOC": "malloc"}


def start_job(machine, source, python=sys.executable, name="train.py", **variables):
    script = machine.folder / name
    script.write_text(textwrap.dedent(source), encoding="utf-8")
    variables |= {"FAKE_LIBRARIES": str(machine.built), "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
    variables = machine.sanitizer_options | _sanitizer_variables() | variables
    job = machine.program([python, fakes.FAKES / "python_job.py", script], **variables)
    machine.list_process(job.pid)
    job.script = str(script)
    return job


def sites_by_name(trace):
    """The sites of each name's events, in order."""
    sites = defaultdict(list)
    for row, name in enumerate(trace.name):
        sites[trace.names[name]].append(
            trace.stacks[0 if trace.stack is None else trace.stack[row]]
        )
    return sites


def line_text(site):
    """The text of the user's line."""
    return find_line(site.frames)[0].text if site.frames else None
