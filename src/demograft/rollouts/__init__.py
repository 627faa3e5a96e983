"""The one loop that steps a policy in a batch of simulations."""
