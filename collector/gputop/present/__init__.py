"""Reports and snapshots as tables and text, for the terminal and the TUI."""
