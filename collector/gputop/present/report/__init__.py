"""A trace's report as paragraphs, tables and plots."""
