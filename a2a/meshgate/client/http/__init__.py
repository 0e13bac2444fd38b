"""HTTP, to hubs and to remote agents."""
