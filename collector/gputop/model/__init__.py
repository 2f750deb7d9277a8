"""The data that the other layers pass around."""
