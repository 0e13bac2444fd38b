"""Push notifications: their configurations, and their delivery."""
