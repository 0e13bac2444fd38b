"""WebSockets, for the hub and its clients."""
