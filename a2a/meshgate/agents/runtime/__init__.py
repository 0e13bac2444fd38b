"""The worker: it takes turns from a hub, runs them, and sends back their output."""
