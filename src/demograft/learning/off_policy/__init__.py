"""The learners that simulate and replay: one loop, and a module for each algorithm."""
