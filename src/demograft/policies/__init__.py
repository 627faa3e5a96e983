"""Networks, action heads, the policy file and importers. Acting needs only NumPy."""
