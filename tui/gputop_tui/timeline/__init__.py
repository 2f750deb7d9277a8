"""An open capture and its panes. This needs numpy, so it loads with the first capture."""
