"""The gateway as a server: the wiring, HTTP, and the binding to MCP."""
