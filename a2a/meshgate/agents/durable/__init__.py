"""Turns that can be replayed: their journal, steps, sleeps and questions, and their suspension."""
