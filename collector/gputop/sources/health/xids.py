"""What the Xid errors mean. The numbers are those of NVIDIA's Xid catalogue."""

from gputop.model.snapshot import ERROR, INFO, WARNING

_JOB = WARNING, "Usually a bug in the job: run it under compute-sanitizer."
_RESTART = WARNING, "Restart the job; if it recurs with other jobs, suspect the GPU."
_RESET = ERROR, "Move work off this GPU and reset it; if it recurs, have it checked."
_REBOOT = ERROR, "Reboot the host, then have the GPU's slot, power and cooling checked."
_NOTHING = INFO, "By itself it needs no action."
_UNKNOWN = WARNING, "dmesg has its details, and NVIDIA's Xid catalogue its meaning."

_XIDS: dict[tuple[int, ...], tuple[str, tuple[str, str]]] = {
    (8,): ("the GPU stopped making progress", _RESTART),
    (13,): ("a kernel faulted, as by an access out of range", _JOB),
    (31,): ("a page fault: a kernel or a copy used a bad address", _JOB),
    (32, 80): ("commands reached the GPU corrupted", _RESTART),
    (39, 40, 41, 70, 71, 72, 75, 76, 77, 85): ("a copy engine faulted", _RESTART),
    (43,): ("a job was stopped after a fault of its own", _JOB),
    (44, 109): ("the GPU failed to switch between contexts", _RESET),
    (45,): ("a job's work was cleared away, after a kill or an earlier error", _NOTHING),
    (47, 65, 73): ("a video encoder faulted", _RESTART),
    (48,): ("an uncorrectable memory error", _RESET),
    (61, 62): ("the GPU's power controller stopped", _RESET),
    (63,): ("a bad row or page of memory was marked", (WARNING, "Reset the GPU when it is free.")),
    (64,): ("a bad row or page of memory could not be replaced", _RESET),
    (68, 83, 84, 88, 89): ("a video decoder faulted", _RESTART),
    (69,): ("the graphics engine refused a command", _RESTART),
    (74, *range(144, 151)): ("an NVLink error", _RESET),
    (79,): ("the GPU has fallen off the bus", _REBOOT),
    (92,): ("many corrected memory errors", (WARNING, "Have the GPU's memory tested.")),
    (94,): ("a memory error, which reached only one job", _RESTART),
    (95,): ("a memory error, which reached every job on the GPU", _RESET),
    (119,): ("the GPU's system processor (GSP) did not answer", _RESET),
    (120,): ("the GPU's system processor (GSP) failed", _RESET),
    (121,): ("a corrected error on the link to the CPU", _NOTHING),
    (140,): ("a memory error that the driver could not recover from", _RESET),
    (143,): ("the GPU failed to initialise", _RESET),
    (154,): ("the driver asks for a recovery action", (ERROR, "nvidia-smi -q names it.")),
}


def explain_xid(number: int) -> tuple[str, str]:
    """Its severity, and its meaning with what to do."""
    rows = (row for numbers, row in _XIDS.items() if number in numbers)
    meaning, (severity, action) = next(rows, ("a driver error", _UNKNOWN))
    return severity, f"Xid {number}: {meaning}. {action}"
