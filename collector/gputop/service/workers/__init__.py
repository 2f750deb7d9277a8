"""Running the collector's work on a job with one user's rights."""
