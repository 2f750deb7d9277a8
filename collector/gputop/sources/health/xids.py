"""What the Xid errors mean. The numbers are those of NVIDIA's Xid catalogue."""

from gputop.model.gpu import Severity

_JOB_BUG = Severity.WARNING, "Usually a bug in the job: run it under compute-sanitizer."
_RESTART_JOB = Severity.WARNING, "Restart the job; if it recurs with other jobs, suspect the GPU."
_RESET_GPU = Severity.ERROR, "Move work off this GPU and reset it; if it recurs, have it checked."
_REBOOT = Severity.ERROR, "Reboot the host, then have the GPU's slot, power and cooling checked."
_RESET_LATER = Severity.WARNING, "Reset the GPU when it is free."
_NO_ACTION = Severity.INFO, "By itself it needs no action."
_SEE_DMESG = Severity.WARNING, "dmesg has its details, and NVIDIA's Xid catalogue its meaning."

_XIDS: dict[tuple[int, ...], tuple[str, tuple[Severity, str]]] = {
    (8,): ("the GPU stopped making progress", _RESTART_JOB),
    (13,): ("a kernel faulted, as by an access out of range", _JOB_BUG),
    (31,): ("a page fault: a kernel or a copy used a bad address", _JOB_BUG),
    (32, 80): ("commands reached the GPU corrupted", _RESTART_JOB),
    (39, 40, 41, 70, 71, 72, 75, 76, 77, 85): ("a copy engine faulted", _RESTART_JOB),
    (43,): ("a job was stopped after a fault of its own", _JOB_BUG),
    (44, 109): ("the GPU failed to switch between contexts", _RESET_GPU),
    (45,): ("a job's work was cleared away, after a kill or an earlier error", _NO_ACTION),
    (47, 65, 73): ("a video encoder faulted", _RESTART_JOB),
    (48,): ("an uncorrectable memory error", _RESET_GPU),
    (61, 62): ("the GPU's power controller stopped", _RESET_GPU),
    (63,): ("a bad row or page of memory was marked", _RESET_LATER),
    (64,): ("a bad row or page of memory could not be replaced", _RESET_GPU),
    (68, 83, 84, 88, 89): ("a video decoder faulted", _RESTART_JOB),
    (69,): ("the graphics engine refused a command", _RESTART_JOB),
    (74, *range(144, 151)): ("an NVLink error", _RESET_GPU),
    (79,): ("the GPU has fallen off the bus", _REBOOT),
    (92,): ("many corrected memory errors", (Severity.WARNING, "Have the GPU's memory tested.")),
    (94,): ("a memory error, which reached only one job", _RESTART_JOB),
    (95,): ("a memory error, which reached every job on the GPU", _RESET_GPU),
    (119,): ("the GPU's system processor (GSP) did not answer", _RESET_GPU),
    (120,): ("the GPU's system processor (GSP) failed", _RESET_GPU),
    (121,): ("a corrected error on the link to the CPU", _NO_ACTION),
    (140,): ("a memory error that the driver could not recover from", _RESET_GPU),
    (143,): ("the GPU failed to initialise", _RESET_GPU),
    (154,): ("the driver asks for a recovery action", (Severity.ERROR, "nvidia-smi -q names it.")),
}


def explain_xid(number: int) -> tuple[Severity, str]:
    """Return its severity, and its meaning with what to do."""
    rows = (row for numbers, row in _XIDS.items() if number in numbers)
    meaning, (severity, action) = next(rows, ("a driver error", _SEE_DMESG))
    return severity, f"Xid {number}: {meaning}. {action}"
