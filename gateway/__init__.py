"""A local MCP server through which a remote model reads projects and delegates to agents."""

NAME = "agents-mcp-gateway"
__version__ = "0.1.0"
