"""The client for the mesh."""
