# SHIM: the whole file
from gputop.linux.procfs import AGENT_THREAD_NAME as AGENT_THREAD_NAME
from gputop.linux.procfs import ATTACHED_THREAD_NAME as ATTACHED_THREAD_NAME
from gputop.linux.procfs import CONTEXT_THREAD_NAME as CONTEXT_THREAD_NAME
from gputop.linux.procfs import DRIVER_THREAD_NAME as DRIVER_THREAD_NAME
