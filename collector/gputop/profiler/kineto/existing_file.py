from gputop.profiler.kineto.output import protect_existing_trace  # noqa: F401  # SHIM
