"""The pages on one GPU, process or host, which cover the monitor's panes."""
