"""Plots, the comparison table and the HTML page."""
