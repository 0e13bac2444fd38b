"""Typed skills: a function's signature becomes its schemas, and a message becomes its arguments."""
