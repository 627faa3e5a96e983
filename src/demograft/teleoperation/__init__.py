"""Giving demonstrations in a browser: the page, its server, and the episode under way."""
