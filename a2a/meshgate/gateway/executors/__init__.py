"""What runs a turn: a worker, a mesh member or a remote agent."""
