"""Writing a policy in a format that runs without demograft."""
