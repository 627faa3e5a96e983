"""Rollouts that branch from demonstration states, in seeded shards."""
