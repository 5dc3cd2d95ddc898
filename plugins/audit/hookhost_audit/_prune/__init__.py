"""Drops kept content from the store. The signed records always stay."""
