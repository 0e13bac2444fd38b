"""OpenAI's Chat Completions API, in which each inbound is a model."""
