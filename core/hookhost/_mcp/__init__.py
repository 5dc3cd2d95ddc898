"""The only part of the core that imports the MCP SDK."""
