"""Training: the algorithms, and the parts that they are composed of."""
