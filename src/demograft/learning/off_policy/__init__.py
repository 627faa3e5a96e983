"""What the off-policy learners share: an agent, its experience, and one loop."""
