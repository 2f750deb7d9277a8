"""The data that every other layer passes around."""
