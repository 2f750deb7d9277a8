"""The jobs. Those in `held_out` were not looked at until the rules were written.

A job is a generator that yields after each step. It runs twice, as two processes: as it is, and
cured. A line that ends in `# fault` is one that a finding may rightly point to.
"""
