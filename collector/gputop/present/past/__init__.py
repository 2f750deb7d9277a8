"""The wording and layout of what the stored history tells."""
