"""Learns each job's usual speed from snapshots, and notices when it falls."""
