"""`meshgate mcp`."""
