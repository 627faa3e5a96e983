"""Whole episodes from ordinary resets: evaluating and recording policies."""
