"""MCP over HTTP, in which each skill is a tool."""
