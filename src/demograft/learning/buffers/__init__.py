"""The replay buffer, how it is filled from tables, and how it is sampled."""
