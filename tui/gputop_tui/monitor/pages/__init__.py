"""The pages that cover the monitor's panes: details, environment and event log."""
