"""Networks, action heads and the policy file. Acting needs only NumPy."""
