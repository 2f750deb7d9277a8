"""What each key does, and the keys that the config moves."""
