"""Access to the operating system: /proc, processes, privileges, sockets and threads."""
