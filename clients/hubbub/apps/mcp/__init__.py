"""The MCP server: Hubbub's verbs as tools. It needs the extra `mcp`."""
