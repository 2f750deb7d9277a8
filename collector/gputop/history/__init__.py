"""Past snapshots: the series behind the graphs, and recordings to replay."""
