"""The config file, and the typed settings that are made from it."""
