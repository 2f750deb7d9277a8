# SHIM: the whole file
from gputop.errors.codes.fleet import FLEET_FAILURES as FLEET_FAILURES
