"""The one way to start a child process, short-lived or long-lived."""
