"""Records slowdowns as events, and with `--capture-on slowdown` finds their cause."""
