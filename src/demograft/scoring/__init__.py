"""A confidence for each demonstration row."""
