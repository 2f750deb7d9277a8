"""The panes, drawn with the Line API."""
