"""The parts of `hookhost_audit.browse`."""
