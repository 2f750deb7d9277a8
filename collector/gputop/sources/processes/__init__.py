"""The processes that use a GPU, and who they belong to."""
