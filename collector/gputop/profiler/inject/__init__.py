"""Loading the agent into a process, by ptrace or as it starts."""
