"""The wording of a report: which paragraphs, tables and plots it has, and what they say."""
