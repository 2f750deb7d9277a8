"""Alerts and events, derived from successive snapshots."""
