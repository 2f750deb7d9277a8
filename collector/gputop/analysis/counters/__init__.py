"""Hardware counters, and where they put a kernel on the roofline."""
