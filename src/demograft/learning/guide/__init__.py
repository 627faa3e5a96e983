"""Carrying a demonstration over into new scenes, by moving its way with the objects."""
