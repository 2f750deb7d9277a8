"""The options that several commands share, from flags, the environment and the config file."""
