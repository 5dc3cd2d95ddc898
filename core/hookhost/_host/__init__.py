"""The host: its lifetime, its catalogue of tools, and the methods that doors call."""
