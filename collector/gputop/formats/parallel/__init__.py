"""Reading large traces on several CPUs, with the same result as on one."""
