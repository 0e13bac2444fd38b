"""The client for remote A2A agents."""
