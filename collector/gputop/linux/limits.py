# SHIM: the whole file
from gputop.linux.sockets import raise_open_file_limit as raise_open_file_limit
