"""Collectors on other hosts, reached through ssh or srun."""
