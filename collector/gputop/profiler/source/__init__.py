"""Reads from a job's own files what its frames lack: source text, and native names."""
