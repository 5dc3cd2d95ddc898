"""A web page where people decide on waiting calls, read the log and freeze."""
