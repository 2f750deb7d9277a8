"""The names that the CUDA driver gives its threads, as /proc/PID/task/TID/comm holds them."""

import re

# It waits in poll, in any process that has started the driver, even if only for NVML.
DRIVER_THREAD = re.compile(rb"cuda[0-9a-f]+\n")
CONTEXT_THREAD = re.compile(rb"cuda-EvtHandlr\n")
