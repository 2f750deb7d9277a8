"""Driving a loaded agent through shared memory, and decoding its records."""
