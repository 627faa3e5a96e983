"""Gait cycles of Walker2d, their measures, and the reward terms made of them."""
