"""Refuses calls at once, on every process of the store."""
