"""Values that the other folders pass around. Nothing here does input or output."""
