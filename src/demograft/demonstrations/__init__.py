"""Checking users' files against the simulator, and loading them into the table."""
