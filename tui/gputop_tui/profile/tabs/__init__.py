"""The tabs under the timeline."""
