"""Who is calling, as HTTP tells it."""
