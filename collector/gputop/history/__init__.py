"""Past snapshots: the series behind the graphs, the event log, and recordings to replay."""
