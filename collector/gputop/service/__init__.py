"""The collector, its socket protocol and its client."""
