"""What stands in front of the HTTP transport: who may connect, and who they are."""
