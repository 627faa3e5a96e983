"""Judging demonstrations: scoring their rows, listing their episodes, and selecting from them."""
