"""Reads hardware counters through the agent, around single kernel launches.

The "hold" is the time for which that stalls the job. `Counting.hold_ns` is its budget. A "set" is
a group of metrics that one pass, and so one launch, can read.
"""
