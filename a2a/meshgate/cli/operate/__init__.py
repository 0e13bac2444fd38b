"""The commands that operate a hub."""
