"""The commands: one module or package each.

A command has `add_arguments(parser)`, a frozen `Options` class, and `run(options)`, which returns
the exit status. It is imported to parse its flags, so it imports anything heavy inside `run`.
"""

import importlib
from types import ModuleType

DEFAULT_COMMAND = "monitor"
# The others, with their summaries.
COMMANDS = {
    "why": "say whether a job is hung, idle, slow or gone, and on which rank and line",
    "history": "tell what happened in a period: each GPU's use, the jobs and the events",
    "usage": "add up GPU-hours, idle GPU-hours and energy by user, job or GPU",
    "capture": "trace a running job and save its kernel timeline",
    "view": "open trace files in the timeline",
    "report": "say where a trace's time went, and why the job is slow",
    "diff": "compare two traces, step for step",
    "run": "start a job so that it can be traced without ptrace, or trace it at once",
    "captures": "list the saved captures, and the space that they take",
    "doctor": "say what works here, what does not, and the fix",
    "serve": "run the collector alone, to keep history and for several clients to share",
    "completion": "print a completion script for your shell",
}


def load_command(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
