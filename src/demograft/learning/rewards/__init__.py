"""The rewards that a learner can train on, and their weighted sum."""
