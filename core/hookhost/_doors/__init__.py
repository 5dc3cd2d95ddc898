"""The built-in ways in. Each uses only the host's public methods, as a plugin's door would."""
