"""The worker as a process, and the supervisor that keeps one running."""
