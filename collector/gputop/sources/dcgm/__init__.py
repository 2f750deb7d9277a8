"""Activity and traffic metrics from DCGM, for GPUs that lack GPM."""
