"""Shows the user what a command did: on stdout, on stderr or in the full-screen app."""
