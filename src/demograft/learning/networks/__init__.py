"""Networks in training, with their optimisers."""
