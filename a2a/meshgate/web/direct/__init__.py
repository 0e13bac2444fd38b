"""What Chat Completions and MCP share. Like A2A, they are served ahead of Flask, for speed."""
