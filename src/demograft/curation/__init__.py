"""Judging whole episodes without a reward, listing them, and selecting from them."""
