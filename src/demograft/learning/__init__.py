"""One module per algorithm, and the parts that they share."""
