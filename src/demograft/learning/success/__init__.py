"""How `graft` learns where success is all that the task pays for."""
