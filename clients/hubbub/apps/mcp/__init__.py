"""The MCP server: Hubbub's verbs as tools, on one session. It needs the extra `hubbub[mcp]`."""
