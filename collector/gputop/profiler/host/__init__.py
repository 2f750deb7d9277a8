"""What a traced process does on the CPU: its load, its stacks and its siblings."""
