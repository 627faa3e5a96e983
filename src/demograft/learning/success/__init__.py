"""The parts that `graft` brings to the off-policy loop under the success objective."""
