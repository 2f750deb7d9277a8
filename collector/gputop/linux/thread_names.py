"""The names of the CUDA driver's threads and the agent's, as /proc/PID/task/TID/comm holds them."""

import re

# It waits in poll, in any process that has started the driver, even if only for NVML.
DRIVER_THREAD_NAME = re.compile(rb"cuda[0-9a-f]+\n")
CONTEXT_THREAD_NAME = re.compile(rb"cuda-EvtHandlr\n")

# The agent's thread, as in agent/threads.h. CUPTI's own threads inherit the first name.
AGENT_THREAD_NAME, ATTACHED_THREAD_NAME = b"gputop-agent\n", b"gputop-attached\n"
