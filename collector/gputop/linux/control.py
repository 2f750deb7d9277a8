# SHIM: the whole file
from gputop.errors.failure import GputopError as GputopError
from gputop.linux.process import read_process_environment as read_process_environment
from gputop.linux.process import send_signal as send_signal
