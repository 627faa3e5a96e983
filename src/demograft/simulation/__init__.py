"""Tasks, and batches of simulations that can be restored to any state."""
