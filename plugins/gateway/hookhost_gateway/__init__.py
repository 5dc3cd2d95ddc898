"""`hookhost intercept`: the hooks as an exec interceptor of the Docker MCP Gateway."""

__all__: list[str] = []
