"""The commands for the mesh."""
