"""The failures of the driver, of the collector and of the connection to it."""

COLLECTOR_FAILURES = {
    "no_driver": (
        "No NVIDIA driver was found: {cause}.",
        "Install the driver, or start the container with --gpus all. "
        "To look around without a GPU, run: gputop --demo",
    ),
    "driver_mismatch": (
        "The NVIDIA kernel module and its library are of different versions.",
        "The driver was upgraded while the old one was loaded. Reboot, or reload the nvidia "
        "kernel modules; in a container, remove the image's own copy of libnvidia-ml.",
    ),
    "driver_error": (
        "The NVIDIA driver {cause}.",
        "Check that nvidia-smi works and that you may open /dev/nvidiactl; "
        "dmesg shows the driver's own errors.",
    ),
    "binding_outdated": (
        "The pynvml module at {path} is too old, or is not NVIDIA's.",
        "Several packages install a module of that name. Run: pip uninstall -y pynvml "
        "nvidia-ml-py3 py3nvml && pip install --force-reinstall nvidia-ml-py",
    ),
    "no_gpu": (
        "The NVIDIA driver reports no GPU.",
        "In a container or a Slurm job, ask for one (--gpus). "
        "To look around without a GPU, run: gputop --demo",
    ),
    "no_such_gpu": ("There is no GPU {index}.", "Choose from: {choices}."),
    "no_collector": (
        "No collector answers at {path}: {cause}.",
        "Start one with gputop serve, or leave out --socket and gputop runs its own.",
    ),
    "collector_lost": (
        "The connection to the collector ended: {cause}.",
        "Start gputop serve again, or run gputop without it.",
    ),
    "collector_silent": (
        "The collector has sent no data since {time}, so its figures are stale.",
        "It is stopped or overloaded. If it is stopped, resume it: kill -CONT {pid}",
    ),
    "untrusted_socket": (
        "{path} is open to another user, so it was not used.",
        "Remove it, or choose a private place with --socket.",
    ),
    "socket_unusable": (
        "Cannot listen at {path}: {cause}.",
        "Stop what is using it, as with gputop serve --stop, or choose another with --socket.",
    ),
    "protocol_mismatch": (
        "The collector speaks protocol {theirs}, and this gputop speaks {ours}.",
        "Restart gputop serve from the same installation as this command.",
    ),
    "too_many": (
        "The collector takes at most {limit} {what} at once.",
        "Wait for some to end, then try again.",
    ),
    "worker_failed": (
        "The shared collector could not act with the rights of uid {uid}: {cause}.",
        "It needs CAP_SETUID and CAP_SETGID, and an installation that every user can read. "
        "Its log may say more.",
    ),
    "port_unusable": (
        "Cannot listen on port {port}: {cause}.",
        "Stop what has that port, which may be dynolog, or choose another with --dyno-port.",
    ),
    "bad_request": ("The request was refused: {cause}.", "See docs/protocol.md for the limits."),
}
