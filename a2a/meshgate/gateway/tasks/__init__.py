"""Tasks: how they are accepted, run, followed and listed."""
