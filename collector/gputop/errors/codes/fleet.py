"""The failures of other hosts and of Slurm jobs."""

_TRY_SSH_FIX = "Check that this works: ssh {host} true"

# A host's row shows the message without the name that it begins with.
FLEET_FAILURES = {
    "host_unreachable": ("{host} cannot be reached: {cause}.", _TRY_SSH_FIX),
    "host_login": (
        "{host} wants a password, or refuses your key: {cause}.",
        "gputop never asks for one. Add a key (ssh-add, ssh-copy-id {host}), or log in once with "
        "ControlMaster and ControlPersist set in ~/.ssh/config.",
    ),
    "host_key": (
        "{host} has a host key that is unknown or has changed.",
        "Run ssh {host} once, and check the key that it shows.",
    ),
    "host_lacks_gputop": (
        "{host} has no gputop: {cause}.",
        "Install it there, or name its place with --remote PATH.",
    ),
    "host_outdated": (
        "{host} has a gputop that cannot serve this one: {cause}.",
        "Install the same release of gputop-trace there, or name another with --remote PATH.",
    ),
    "host_failed": (
        "{host} could not run gputop: {cause}.",
        "Run gputop doctor there.",
    ),
    "host_slow": (
        "{host} has sent nothing for {time}.",
        "It is overloaded or cut off. gputop waits a little longer, then connects again.",
    ),
    "host_lost": ("{host} was cut off: {cause}.", _TRY_SSH_FIX),
    "host_garbled": (
        "{host} sent a bad message: {cause}.",
        "Check that nothing in its login scripts writes on in the background, and that it has "
        "the same release of gputop.",
    ),
    "program_missing": (
        "Cannot run {program}: {cause}.",
        "--host needs OpenSSH's ssh, and --job Slurm's squeue, scontrol and srun, as on a login "
        "node.",
    ),
    "step_refused": (
        "{host} would not run a step of the job: {cause}.",
        "srun works only for the job's owner, on Slurm 20.11 or later. Try --reach ssh.",
    ),
    "slurm_failed": ("Slurm could not be asked: {cause}.", "Check that squeue and scontrol work."),
    "no_such_job": ("Slurm has no job {job}, or it has ended.", "squeue --me lists yours."),
    "job_not_running": (
        "Job {job} is not running: {state}.",
        "Wait until it runs. squeue --start --jobs {job} has Slurm's guess.",
    ),
    "not_awaited": (
        "{host} had not finished when gputop was stopped.",
        "Capture again, and let it finish. A silent host is given up after 15 s.",
    ),
    "no_ranks": (
        "{host} has no GPU process of {whose}.",
        "It may be starting up, or its ranks may have died. To see: gputop {flag}",
    ),
}
