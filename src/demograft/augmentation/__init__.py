"""Rollouts from demonstration states and from new scenes, in seeded shards."""
