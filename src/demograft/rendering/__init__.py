"""Drawing stored states and running simulations through cameras."""
