"""Tasks as operators see them: in lists, one at a time, and by search."""
