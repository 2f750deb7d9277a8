"""Where earlier releases had these, for programs that import them from here."""

from gputop.model.names import short_name, tight_name

__all__ = ["short_name", "tight_name"]
