"""The client side: gets one trace into its file, through the poll server or else by the agent."""
