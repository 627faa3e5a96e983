"""Saving and restoring the state of an environment that has no methods for it."""
