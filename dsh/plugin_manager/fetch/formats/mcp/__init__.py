"""The formats that hold just one MCP server: the registry's server.json, and MCPB bundles."""
