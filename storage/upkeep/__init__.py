"""What an operator does to a store: back it up, restore it, prune it and check it."""
