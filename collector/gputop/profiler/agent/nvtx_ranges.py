import gputop.profiler.agent.decode  # noqa: F401  # SHIM
