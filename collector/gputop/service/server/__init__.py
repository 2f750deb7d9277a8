"""The collector: it samples this host and serves its clients' requests."""
