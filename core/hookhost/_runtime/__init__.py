"""Deadlines, threads, pipes and the standard streams."""
