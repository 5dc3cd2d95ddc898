"""`hookhost install` and `uninstall`. This package has commands only, and no hooks."""

__all__: list[str] = []
