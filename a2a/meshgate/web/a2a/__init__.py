"""A2A over HTTP: cards, JSON-RPC and HTTP+JSON."""
