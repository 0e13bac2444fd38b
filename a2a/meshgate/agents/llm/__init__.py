"""Chat models as agents."""
