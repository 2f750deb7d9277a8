"""Tracing a running process through the agent."""
