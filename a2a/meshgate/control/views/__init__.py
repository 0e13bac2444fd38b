"""What an operator can look at."""
