"""The latest sample as Prometheus metrics."""
