"""Access to the operating system: /proc, processes, privileges, files, sockets and threads."""
