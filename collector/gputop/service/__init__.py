"""The collector, its client, and the protocols that it serves: its own, dyno's and Prometheus's."""
