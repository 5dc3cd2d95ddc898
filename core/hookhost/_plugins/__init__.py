"""Finding plugins, loading them, and calling one hook."""
