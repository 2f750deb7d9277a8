"""The client side: requests one trace from the poll server, and follows it to its file."""
