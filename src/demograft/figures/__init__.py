"""How every figure looks, and those that a single run draws of itself."""
