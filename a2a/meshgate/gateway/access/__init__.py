"""Who is calling, and what they may use. Nothing here knows of HTTP."""
