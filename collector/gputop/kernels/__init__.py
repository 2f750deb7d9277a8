"""What can be told from a GPU kernel's name and launch shape."""
