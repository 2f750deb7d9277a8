"""What people read: reports and snapshots, for the command line and the TUI alike.

`report/` words a report as the blocks of `blocks.py`; `layout/` turns blocks into lines of text.
"""
