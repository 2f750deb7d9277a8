"""Chrome-trace JSON, as Kineto, JAX and gputop write it."""
