"""The index, interval arithmetic and statistics that the analyses share."""
